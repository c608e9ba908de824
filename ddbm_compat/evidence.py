"""Works out a checkpoint's settings from the evidence, strongest first, and leaves open what none of it settles."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sdb_sampler.bridges import constants_of, make_bridge
from sdb_sampler.errors import require

from .checkpoint import Checkpoint
from .official import INPAINTING_STEM, OFFICIAL, official_name
from .settings import CONSTANTS, Setting, Settings, checked, read_settings, settings_path

_NUMBER = r"([0-9]+(?:\.[0-9]+)?)"


def _word(pattern: str, name: str) -> list[Any]:
    return re.findall(rf"(?<![^\W_]){pattern}(?![^\W_])", name.lower())


def _from_name(name: str) -> dict[str, Any]:
    """What a file or folder name says, as in `e2h64_192d_vp` or `e2h64_200d_linear0.125_smooth0.5`."""
    found: dict[str, Any] = {}
    linear, smooth = _word(f"linear{_NUMBER}", name), _word(f"smooth{_NUMBER}", name)
    kinds = set(_word("(v[pe])", name)) | ({"linear"} if linear else set())
    if kinds:
        found["bridge"] = " and ".join(sorted(kinds))
    if linear:
        found["gamma_max"] = float(linear[0])
    if _word("v[pe]_simple", name):
        found["scalings"] = "simple"
    if smooth:
        found |= {"scalings": "ecsi", "boot_noise": float(smooth[0])}
    return found


def _from_official_name(path: Path) -> dict[str, Any]:
    if path.stem == INPAINTING_STEM:
        return {"bridge": "i2sb", "beta_max": 1.0, "attention_order": "heads-first", "size": 256, "source": "photos"}
    name = official_name(path)
    return {"bridge": "vp", "source": OFFICIAL[name].source} if name else {}


def resolve(checkpoint: Checkpoint, given: Mapping[str, Any], settings_file: Path | None = None) -> Settings:
    path, architecture = checkpoint.path, checkpoint.architecture
    known: dict[str, Setting] = {}
    unsettled: dict[str, str] = {}

    def offer(origin: str, **values: Any) -> None:
        """Takes what is not yet known. Evidence for another bridge than the known one is dropped with its details."""
        if "bridge" in known and values.get("bridge", known["bridge"].value) != known["bridge"].value:
            values = {k: v for k, v in values.items() if k not in (*CONSTANTS, "scalings", "cov")}
        for name, value in values.items():
            known.setdefault(name, Setting(value, origin))

    def leave_open(name: str, why: str, flag: str) -> None:
        if name not in known:
            unsettled[name] = f"{why}; give {flag}, or let `sdb-bench inspect --ckpt {path} --data PAIRS` find it"

    offer("given", **checked(given, "the options"))
    if settings_file or settings_path(path).exists():
        settings_file = settings_file or settings_path(path)
        offer(settings_file.name, **read_settings(settings_file))
    offer("official file name", **_from_official_name(path))
    folder = path.absolute().parent.name
    if checkpoint.from_i2sb:
        offer("I2SB's file format", bridge="i2sb", attention_order="heads-first", source="photos")
    named = {"file name": _from_name(path.stem), "folder name": _from_name(folder)}
    claims = {kind for found in named.values() if "bridge" in found for kind in found["bridge"].split(" and ")}
    if "bridge" in known or len(claims) == 1:
        for origin, found in named.items():
            offer(origin, **found)
    why = f"the names of {path} and its folder say both {' and '.join(sorted(claims))}" if claims else ""
    leave_open("bridge", why or f"nothing says which bridge {path} was trained on", "--bridge vp (or ve, linear, ...)")

    layout = next((name for name, each in OFFICIAL.items() if each.architecture == architecture), None)
    if layout:
        offer("official layout", size=OFFICIAL[layout].size)
    if "bridge" in known:
        kind = known["bridge"].value
        for name in known.keys() & set(CONSTANTS):
            require(name in constants_of(kind), f"{name} ({known[name].origin}) is not a constant of the {kind} bridge")
        if kind == "ve" and layout == "diode" and "T" not in known:
            offer("DDBM's recipe for this layout", T=20.0, t_min=0.0005)
        if kind == "i2sb":
            for words, beta_max in (("(?:jpeg|sr4x)", 0.3), ("(?:blur|inpaint)", 1.0)):
                if _word(words, folder):
                    offer("folder name", beta_max=beta_max)
            leave_open("beta_max", "I2SB trains with beta_max 0.3 or 1", "--set beta_max=0.3 (or 1)")
        offer("default", **{k: v for k, v in asdict(make_bridge(kind)).items() if k not in unsettled})
        offer("default", scalings={"linear": "ecsi", "i2sb": "i2sb", "ddpm": "noise"}.get(kind, "ddbm"))
        offer("default", sigma_data=0.5, cov=0.125 if known["scalings"].value == "ecsi" else 0.0, boot_noise=0.0)

    widths = architecture.attention_widths
    if all(width % 64 == 0 for width in widths):
        offer("default", head_width=64)
    leave_open("head_width", f"the attention heads of {path} cannot be the usual 64 wide", "--set head_width=N")
    if "head_width" in known:
        head = known["head_width"].value
        require(all(width % head == 0 for width in widths), f"head_width {head} does not divide {sorted(widths)}")
        if widths == {head}:
            offer("one head, so either order", attention_order="qkv-first")
    if not checkpoint.flat_attention:
        offer("DDBM's file format", attention_order="qkv-first")
    elif path.stem.endswith("_adapted"):
        offer("file name", attention_order="qkv-first")
    leave_open(
        "attention_order",
        f"{path} has 3-D attention weights, which come in two orders",
        "--set attention_order=qkv-first (or heads-first)",
    )
    if architecture.outputs == 3:
        offer("default", pixel_range=[-1, 1])
    leave_open(
        "pixel_range",
        f"a {architecture.outputs}-channel model may have been trained on [0, 1] or [-1, 1]",
        "--set pixel_range=0,1 (or -1,1)",
    )
    return Settings(known, unsettled)
