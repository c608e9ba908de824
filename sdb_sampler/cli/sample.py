"""`sdb-sample`."""

from pathlib import Path
from typing import Any

import click

from ..errors import require
from ..plan import Plan
from ..samplers.options import OPTIONS
from ..samplers.registry import SAMPLERS
from . import flags
from .command import CONTEXT, Command, say
from .user_code import find_named_sampler

_BUILT_IN_INPUTS = 12
_SAMPLER_HELP = f"{', '.join(SAMPLERS)}, or FILE.py:FUNCTION.  [default: sdb; ddim for plain diffusion]"


@click.command(cls=Command, context_settings=CONTEXT)
@click.option("--input", "source", type=flags.PATH, help="An image, a folder or a pattern.  [default: drawn sketches]")
@click.option("--out", type=flags.PATH, help="The folder to write.  [default: samples, or samples-2, ...]")
@flags.model_flags
@flags.data_flags
@click.option("--sampler", metavar="NAME[:OPTION=VALUE]", help=_SAMPLER_HELP)
@click.option("--nfe", type=int, help="The most denoiser calls to spend on an image.  [default: 10]")
@flags.sampler_flags(lists=False)
@click.option("--times", type=flags.ListOf(float), help="A time grid of your own, falling to its end.")
@click.option("--plan", "plan_file", type=flags.PlanFile(), help="A saved plan, or flowers-3, in place of a sampler.")
@click.option("--seed", default=0, show_default=True)
@click.option("--samples", default=1, show_default=True, help="Samples for each input.")
@click.option("--same-noise", is_flag=True, help="One field of noise for every input, so that frames do not flicker.")
@click.option("--trajectory", "draw_trajectory", is_flag=True, help="Also draw the path from source to sample.")
@click.option("--npz", is_flag=True, help="Also write the .npz that DDBM's evaluator reads.")
@click.option("--maps", is_flag=True, help="Also write the mean of each input's samples, and their deviation.")
@click.option("--overwrite", is_flag=True, help="Replace another run's results in --out.")
@click.version_option(package_name="sdb-sampler")
def main(source: Path | None, out: Path | None, sampler: str | None, plan_file: Path | None, **given: Any) -> None:
    """Sample a pretrained diffusion bridge. With no options, colours built-in sketches with the bundled demo model.

    After a stop, the same command finishes the rest.
    """
    options = {name: given[name] for name in ("nfe", "times", *OPTIONS) if given[name] is not None}
    require(not (plan_file and (sampler or options)), "--plan fixes the sampler, the NFE and their options; drop those")
    saved = Plan.load(plan_file) if plan_file else None
    function, fixed = find_named_sampler(sampler) if sampler else (None, {})
    twice = options.keys() & fixed.keys()
    require(not twice, f"{', '.join(sorted(twice))} is given both as a flag and in --sampler")

    from ..pipeline.folder import sample_to_folder
    from .opening import open_model_and_images

    model, images, image_format = open_model_and_images(given, source, built_in=_BUILT_IN_INPUTS)
    plan = model.make_plan(saved or function, **options, **fixed)
    say(model)
    passed = {
        name: given[name]
        for name in ("seed", "samples", "batch_size", "draw_trajectory", "npz", "maps", "same_noise", "overwrite")
    }
    sample_to_folder(
        plan, model, images, out, form=image_format, distributed=True, progress=True, announce=say, **passed
    )
