"""`sdb-sample`. No library module imports this one, so it alone may reach up to `ddbm_compat`."""

from pathlib import Path
from typing import Any

import click

from . import flags
from .errors import require
from .flags import say
from .plan import Plan
from .runtime.files import unused
from .samplers import SAMPLERS
from .samplers.options import OPTIONS


@click.command(cls=flags.Command, context_settings=flags.CONTEXT)
@click.option("--input", "source", type=flags.PATH, help="An image or a folder.  [default: built-in sketches]")
@click.option("--out", type=flags.PATH, help="The folder to write.  [default: samples, or samples-2, ...]")
@flags.model_flags
@flags.data_flags
@click.option("--sampler", type=click.Choice(list(SAMPLERS)), help="[default: sdb; ddim for plain diffusion]")
@click.option("--nfe", type=int, help="The most denoiser calls to spend on an image.  [default: 10]")
@flags.sampler_flags(lists=False)
@click.option("--times", type=flags.ListOf(float), help="A time grid of your own, falling to its end.")
@click.option("--plan", "plan_file", type=flags.PATH, help="Run a saved plan in place of a sampler.")
@click.option("--seed", default=0, show_default=True)
@click.option("--samples", default=1, show_default=True, help="Samples for each input.")
@click.option("--trajectory", is_flag=True, help="Also draw the path from source to sample.")
@click.option("--npz", is_flag=True, help="Also write the .npz that DDBM's evaluator reads.")
@click.option("--overwrite", is_flag=True, help="Replace results already in --out.")
@click.version_option(package_name="sdb-sampler")
def main(source: Path | None, out: Path | None, sampler: str | None, plan_file: Path | None, **given: Any) -> None:
    """Sample a pretrained diffusion bridge. With no options, colours built-in sketches with the bundled demo model."""
    options = {name: given[name] for name in ("nfe", "times", *OPTIONS) if given[name] is not None}
    require(not (plan_file and (sampler or options)), "--plan fixes the sampler, the NFE and their options; drop those")
    saved = Plan.load(plan_file) if plan_file else None

    from ddbm_compat.from_flags import open_model_and_images

    from .job import sample_to_folder
    from .runtime.team import Team

    model, images, form = open_model_and_images(given, source, built_in=12)
    plan = saved or model.make_plan(sampler, **options)
    plan.check_bridge(model.bridge)
    say(model)
    say(f"Input: {images.description}, {form}" + ("" if source else " (no --input was given)"))
    chosen = "".join(f", {name} {value}" for name, value in plan.options.items() if not isinstance(value, dict))
    say(f"Sampler: {plan.sampler}{chosen}; {plan.nfe} calls an image")
    out = out or Team.join().lead(lambda: unused(Path("samples")))
    passed = {name: given[name] for name in ("seed", "samples", "batch_size", "npz", "overwrite")}
    files = sample_to_folder(
        plan, model, images, out, form=form, draw_trajectory=given["trajectory"], progress=True, **passed
    )
    say(f"Wrote {len(files):,} samples to {out}, and a contact sheet and the settings to {out / '_report'}")
