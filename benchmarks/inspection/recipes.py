"""The settings that are worth trying."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from ddbm_compat.checkpoint import Checkpoint
from ddbm_compat.settings import CONSTANTS, Settings
from ddbm_compat.unet.network import ATTENTION_ORDERS
from sdb_sampler.bridges import constants_of
from sdb_sampler.scalings import OBJECTIVES

Values = dict[str, Any]
_HEAD_WIDTHS = (64, 32, 16, 128)
_TRAINING: tuple[Values, ...] = (
    {"bridge": "vp", "scalings": "ddbm"},
    {"bridge": "vp", "scalings": "ecsi", "cov": 0.125},
    {"bridge": "vp", "scalings": "simple"},
    {"bridge": "ve", "T": 80.0, "t_min": 0.002, "scalings": "ddbm"},
    {"bridge": "ve", "T": 20.0, "t_min": 0.0005, "scalings": "ddbm"},
    {"bridge": "ve", "T": 80.0, "t_min": 0.002, "scalings": "simple"},
    {"bridge": "ve", "T": 1.0, "t_min": 0.0001, "scalings": "ecsi", "cov": 0.125},
    {"bridge": "linear", "gamma_max": 0.125, "scalings": "ecsi"},
    {"bridge": "linear", "gamma_max": 0.125, "scalings": "ecsi", "boot_noise": 0.5},
    {"bridge": "linear", "gamma_max": 0.125, "scalings": "ddbm", "cov": 0.125},  # As the SDB paper prints it.
    {"bridge": "linear", "gamma_max": 0.125, "scalings": "ddbm", "cov": 0.125, "boot_noise": 0.5},
    {"bridge": "linear", "gamma_max": 0.25, "scalings": "ecsi"},
    {"bridge": "linear", "gamma_max": 0.5, "scalings": "ecsi"},
    {"bridge": "linear", "gamma_max": 1.0, "scalings": "ecsi"},
    {"bridge": "i2sb", "beta_max": 0.3, "scalings": "i2sb"},
    {"bridge": "i2sb", "beta_max": 1.0, "scalings": "i2sb"},
)


def trainings(fixed: Mapping[str, Any], known: Settings) -> Iterator[Values]:
    """Whatever the evidence says and each published recipe, in each pixel range, where they agree with `fixed`."""
    recipes = [each for each in _TRAINING if fixed.get("bridge", each["bridge"]) == each["bridge"]]
    if "bridge" in known.known:
        names = ["bridge", *constants_of(known["bridge"]), "scalings", "cov", "boot_noise", "sigma_data"]
        evident = {name: known[name] for name in names if name in known.known}
        if evident["scalings"] == "bbdm":  # Its file gives the bridge, and leaves only the objective.
            recipes = [evident | {"objective": objective} for objective in OBJECTIVES]
        else:
            recipes.insert(0, evident)
    ranges = [known.values.get("pixel_range", [-1, 1]), [-1, 1], [0, 1]]
    for recipe, cov, pixel_range in product(recipes, (0.0, 0.125), ranges):
        covariance = {"cov": cov} if recipe["scalings"] in ("ddbm", "ecsi") else {}
        usual = {"bridge": recipe["bridge"], "boot_noise": 0.0, **covariance}
        values = usual | recipe | {"pixel_range": pixel_range} | dict(fixed)
        if values["scalings"] == "ecsi" and not values.get("cov") and "scalings" not in fixed:
            values["scalings"] = "ddbm"  # The two differ only in a term with cov.
        if all(name in constants_of(values["bridge"]) for name in values.keys() & set(CONSTANTS)):
            yield values


def attentions(checkpoint: Checkpoint, fixed: Mapping[str, Any], known: Settings) -> Iterator[Values]:
    """Each head width in each order, beginning with the evidence's. An order that the weights show is not varied."""
    channels = checkpoint.architecture.attention_widths
    widths = [known.values.get("head_width", _HEAD_WIDTHS[0]), *_HEAD_WIDTHS, min(channels)]
    orders = [known.values.get("attention_order", ATTENTION_ORDERS[0]), *ATTENTION_ORDERS]
    if "attention_order" in fixed or checkpoint.attention.order:
        orders = orders[:1]
    for width in dict.fromkeys(widths[:1] if "head_width" in fixed else widths):
        if all(each % width == 0 for each in channels):
            for order in dict.fromkeys(orders[:1] if channels == {width} else orders):
                yield {"attention_order": order, "head_width": width}
