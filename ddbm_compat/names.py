"""What the trainers' file and folder names say of a model."""

import re
from typing import Any

from .unet.architecture import GROUPS

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_KIND = r"(?P<kind>v[pe])(?P<simple>_simple)?"
_ECSI_TAIL = rf"(?P<augmented>_aug)?(?:_smooth(?P<smooth>{_NUMBER}))?"
# DDBM writes <data><size>_<width>d_<mode>. ECSI has its batch size for the width, and may add to the end.
_RUN = re.compile(rf"[0-9]_(?P<number>[0-9]+)d[_-](?:{_KIND}(?![a-z])|linear(?P<gamma_max>{_NUMBER})){_ECSI_TAIL}")
_RENAMED_ECSI_RUN = re.compile(
    rf"(?:^|_)(?:{_KIND}|linear(?P<gamma_max>{_NUMBER}))(?=(?:_aug)?_smooth[0-9]){_ECSI_TAIL}"
)
_FOLDER = re.compile(rf"(?:^|[_-]){_KIND}$")  # DDBM appends the mode to whatever a run is called.
_FILE = re.compile(rf"(?:^|(?<=[_.-])){_KIND}(?=$|[_.-]| \(| copy| - )")
_I2SB_NOISY = re.compile(r"(?<![a-z])(?:jpeg-[0-9]+|sr4x-(?:pool|bicubic))(?![a-z])")
_I2SB_NOISELESS = re.compile(r"(?<![a-z])(?:blur-(?:uni|gauss)|inpaint-(?:center|freeform[0-9]+))(?![a-z])")


def _claim(match: re.Match[str]) -> dict[str, Any]:
    said = match.groupdict()
    claim: dict[str, Any] = {"bridge": said["kind"] or "linear"}
    if said.get("gamma_max"):
        claim["gamma_max"] = float(said["gamma_max"])
    if said.get("smooth"):
        claim["boot_noise"] = float(said["smooth"])
    not_a_width = int(said.get("number") or 0) % GROUPS
    if said["simple"]:
        claim["scalings"] = "simple"
    elif not_a_width or said.get("augmented") or said.get("smooth"):
        claim["scalings"] = "ecsi"
        if claim["bridge"] == "ve":  # ECSI runs every bridge up to T = 1.
            claim |= {"T": 1.0, "t_min": 1e-4}
    return claim


def claims_of(name: str, *, folder: bool) -> list[dict[str, Any]]:
    """The settings that a name stands for, as `e2h64_192d_vp` does; several if it names several bridges."""
    for pattern in (_RUN, _RENAMED_ECSI_RUN, _FOLDER if folder else _FILE):
        if matches := list(pattern.finditer(name.lower())):
            return [_claim(match) for match in matches]
    return []


def i2sb_recipe(folder: str) -> dict[str, Any]:
    """How I2SB's scripts train the task that a run's folder is named after."""
    if _I2SB_NOISELESS.search(folder.lower()):
        return {"beta_max": 1.0, "ot_ode": True}
    return {"beta_max": 0.3} if _I2SB_NOISY.search(folder.lower()) else {}


def names_another_i2sb_task(folder: str) -> bool:
    """Whether a run's folder is named after one of I2SB's tasks that is not inpainting."""
    return bool(i2sb_recipe(folder)) and "inpaint" not in folder.lower()
