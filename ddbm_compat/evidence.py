"""Works out a checkpoint's settings from the evidence, strongest first, and leaves open what none of it settles."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sdb_sampler.bridges import constants_of, make_bridge
from sdb_sampler.errors import require

from .bbdm import bridge_constants
from .checkpoint import Checkpoint
from .names import claims_of, i2sb_recipe
from .official import INPAINTING_STEM, OFFICIAL, official_name
from .settings import CONSTANTS, Setting, Settings, checked, read_settings, settings_path

_USUAL_HEAD_WIDTH = 64
_OF_THE_BRIDGE = (*CONSTANTS, "scalings", "cov", "ot_ode", "objective")


@dataclass
class _Findings:
    """The settings so far. A rule offers values, and the first offer of each stands."""

    checkpoint: Checkpoint
    known: dict[str, Setting] = field(default_factory=dict)
    open: dict[str, str] = field(default_factory=dict)

    def value(self, name: str) -> Any:
        return self.known[name].value if name in self.known else None

    def offer(self, origin: str, **values: Any) -> None:
        """Evidence for another bridge than the known one is dropped with its details."""
        other_bridge = "bridge" in values and self.value("bridge") not in (None, values["bridge"])
        for name, value in values.items():
            if name not in self.open and not (other_bridge and name in _OF_THE_BRIDGE):
                self.known.setdefault(name, Setting(value, origin))

    def leave_open(self, name: str, why: str, flag: str) -> None:
        if name not in self.known:
            self.open.setdefault(name, f"{why}: give {flag}")

    @property
    def folder(self) -> str:
        return Path(os.path.abspath(self.checkpoint.path)).parent.name  # noqa: PTH100 - a link keeps its own folder.

    @property
    def official_layout(self) -> str | None:
        return next(
            (name for name, each in OFFICIAL.items() if each.architecture == self.checkpoint.architecture), None
        )


def _trained_attention(found: _Findings) -> None:
    order, widths = found.checkpoint.attention
    if order:
        found.offer("the weights", attention_order=order)
    if len(widths) > 1:
        shown = " and ".join(map(str, sorted(widths)))
        found.leave_open(
            "head_width", f"the weights show heads {shown} wide, and one width must serve", "--set head_width=N"
        )
    elif widths and all(channels % min(widths) == 0 for channels in found.checkpoint.architecture.attention_widths):
        found.offer("the weights", head_width=min(widths))


def _official_name(found: _Findings) -> None:
    path = found.checkpoint.path
    if path.stem == INPAINTING_STEM:
        settings = {"bridge": "i2sb", "beta_max": 1.0, "attention_order": "heads-first", "size": 256}
        found.offer("official file name", **settings, source="photos")
    elif name := official_name(path):
        found.offer("official file name", bridge="vp", source=OFFICIAL[name].source)


def _i2sb_container(found: _Findings) -> None:
    if found.checkpoint.from_i2sb:
        found.offer("I2SB's file format", bridge="i2sb", attention_order="heads-first", source="photos")


def _bbdm_container(found: _Findings) -> None:
    if bridge := found.checkpoint.bbdm_bridge:
        found.offer("BBDM's buffers", bridge="bbdm", **bridge_constants(bridge))
        found.offer("BBDM's file format", attention_order="heads-first", source="photos")


def _names(found: _Findings) -> None:
    path = found.checkpoint.path
    claims = {"file name": claims_of(path.stem, folder=False), "folder name": claims_of(found.folder, folder=True)}
    kinds = sorted({claim["bridge"] for each in claims.values() for claim in each})
    if found.value("bridge") or len(kinds) == 1:
        for origin, each in claims.items():
            for claim in each:
                found.offer(origin, **claim)
    conflict = f"the names of {path} and its folder say both {' and '.join(kinds)}"
    why = conflict if kinds else f"nothing says which bridge {path} was trained on"
    found.leave_open("bridge", why, "--bridge vp (or ve, linear, ...)")


def _official_layout(found: _Findings) -> None:
    layout = found.official_layout
    if layout:
        found.offer("official layout", size=OFFICIAL[layout].size)
    if layout == "diode" and found.value("bridge") == "ve" and not found.value("T"):
        found.offer("DDBM's recipe for this layout", T=20.0, t_min=0.0005)


def _i2sb_task(found: _Findings) -> None:
    if found.value("bridge") == "i2sb":
        found.offer("folder name", **i2sb_recipe(found.folder))
        found.leave_open("beta_max", "I2SB trains with beta_max 0.3 or 1", "--set beta_max=0.3 (or 1)")


def _bridge_defaults(found: _Findings) -> None:
    kind = found.value("bridge")
    if not kind:
        return
    for name in found.known.keys() & set(CONSTANTS):
        origin = found.known[name].origin
        require(name in constants_of(kind), f"{name} ({origin}) is not a constant of the {kind} bridge")
    found.offer("default", **asdict(make_bridge(kind)))
    found.offer(
        "default", scalings={"linear": "ecsi", "i2sb": "i2sb", "ddpm": "noise", "bbdm": "bbdm"}.get(kind, "ddbm")
    )
    found.offer("default", sigma_data=0.5, cov=0.125 if found.value("scalings") == "ecsi" else 0.0, boot_noise=0.0)


def _objective(found: _Findings) -> None:
    if found.value("scalings") == "bbdm":
        why = "BBDM's files do not say which objective they were trained on, and its templates use grad"
        found.leave_open("objective", why, "--set objective=grad (or ysubx, noise)")
    else:
        require(
            not (found.value("objective") and found.value("bridge")), "objective is a setting of BBDM's models only"
        )


def _head_width(found: _Findings) -> None:
    widths = found.checkpoint.architecture.attention_widths
    if all(width % _USUAL_HEAD_WIDTH == 0 for width in widths):
        found.offer("default", head_width=_USUAL_HEAD_WIDTH)
    found.leave_open("head_width", "the attention heads cannot be the usual 64 wide", "--set head_width=N")
    head = found.value("head_width") or 1
    require(all(width % head == 0 for width in widths), f"head_width {head} does not divide {sorted(widths)}")


def _attention_order(found: _Findings) -> None:
    checkpoint = found.checkpoint
    one_head = checkpoint.architecture.attention_widths == {found.value("head_width")}
    if one_head and found.known["head_width"].origin != "default":
        found.offer("one head, so either order", attention_order="qkv-first")
    if not checkpoint.flat_attention:
        found.offer("DDBM's file format", attention_order="qkv-first")
    elif checkpoint.path.stem.endswith("_adapted"):
        found.offer("file name", attention_order="qkv-first")
    elif one_head:
        found.offer("default", attention_order="qkv-first")
    why = "3-D attention weights come in two orders, and these show neither"
    found.leave_open("attention_order", why, "--set attention_order=qkv-first (or heads-first)")


def _pixel_range(found: _Findings) -> None:
    channels = found.checkpoint.architecture.outputs
    if channels == 3:
        found.offer("default", pixel_range=[-1, 1])
    why = f"a {channels}-channel model may have been trained on [0, 1] or [-1, 1]"
    found.leave_open("pixel_range", why, "--set pixel_range=0,1 (or -1,1)")


_RULES = (
    _trained_attention,
    _official_name,
    _i2sb_container,
    _bbdm_container,
    _names,
    _official_layout,
    _i2sb_task,
    _bridge_defaults,
    _objective,
    _head_width,
    _attention_order,
    _pixel_range,
)


def resolve(checkpoint: Checkpoint, given: Mapping[str, Any], settings_file: Path | None = None) -> Settings:
    """The settings that are `given`, then those in the settings file, then what each rule finds in turn."""
    found = _Findings(checkpoint)
    found.offer("given", **checked(given, "the options"))
    beside = settings_path(checkpoint.path)
    if settings_file or beside.exists():
        settings_file = settings_file or beside
        found.offer(settings_file.name, **read_settings(settings_file))
    for rule in _RULES:
        rule(found)
    return Settings(found.known, found.open)
