"""The published checkpoints, and the bundled ones."""

from dataclasses import dataclass
from pathlib import Path

from sdb_sampler.errors import require
from sdb_sampler.plan import Plan
from sdb_sampler.runtime.downloads import from_hub

from .unet.architecture import Architecture

REPOSITORY = "alexzhou907/DDBM"
_FOLDER = Path(__file__).parent / "demo"
DEMO = _FOLDER / "demo_vp.pt"
BUNDLED = {"demo": DEMO, "flowers": _FOLDER / "flowers_ve.pt"}
FLOWER_PHOTOS = _FOLDER / "flowers"
INPAINTING_STEM = "imagenet256_inpaint_ema_0.9999_400000"


@dataclass(frozen=True)
class Official:
    stems: tuple[str, ...]  # The file's name on the hub, then the name that DDBM's README links it under.
    architecture: Architecture
    size: int
    source: str


OFFICIAL = {
    "e2h": Official(
        ("e2h_ema_0.9999_420000", "ddbm_e2h_vp_ema"), Architecture(192, (192, 384, 576, 768), 3, (1, 2, 3)), 64, "edges"
    ),
    "diode": Official(
        ("diode_ema_0.9999_440000", "ddbm_diode_vp_ema"),
        Architecture(256, (256, 256, 512, 512, 1024, 1024), 2, (3, 4, 5)),
        256,
        "normals",
    ),
}


def official_name(path: Path) -> str | None:
    """Which official file this is, going by its name."""
    return next((name for name, each in OFFICIAL.items() if path.stem.removesuffix("_adapted") in each.stems), None)


def download(name: str) -> Path:
    """The official file, from Hugging Face or its local cache."""
    return from_hub(REPOSITORY, f"{OFFICIAL[name].stems[0]}.pt", "download it yourself and give its path to --ckpt")


def bundled_plans() -> dict[str, Path]:
    """The plans that were tuned for the bundled models, by names such as `flowers-3`, which has 3 calls."""
    return {path.stem: path for path in sorted((_FOLDER / "plans").glob("*.json"))}


def bundled_plan(name: str) -> Plan:
    """One of `bundled_plans`."""
    plans = bundled_plans()
    require(name in plans, f"no plan called {name!r} is bundled; choose from {', '.join(plans)}")
    return Plan.load(plans[name])
