"""Whether the fused path has proved itself on this card, remembered in the user's cache."""

import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_cache_path

from sdb_sampler.errors import InputError
from sdb_sampler.runtime.hashes import digest
from sdb_sampler.runtime.json_files import read_json, write_json

from ..architecture import Architecture

OUT_OF_MEMORY = 75  # A trial's exit status when not even one image fits, which says nothing about the kernels.
_MOST_CASES = 4  # In a folder of many sizes, a trial for each would cost more than it saves.
_PATIENCE = 900  # Seconds. A kernel can hang, too.
_OUTSIDE_SIGNALS = (signal.SIGINT, signal.SIGTERM, 9)  # 9 is SIGKILL, which Windows does not name.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Case:
    """All that decides which kernels are launched, apart from the batch."""

    architecture: Architecture
    head_width: int
    dtype: str
    height: int
    width: int

    def to_json(self) -> str:
        """What `from_json` reads."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Case":
        """The case that `to_json` wrote."""
        fields = json.loads(text)
        shape: Any = {
            name: tuple(each) if isinstance(each, list) else each for name, each in fields["architecture"].items()
        }
        return cls(**fields | {"architecture": Architecture(**shape)})


def _setting(device: torch.device) -> list[Any]:
    """The card, the libraries and the kernels' own source."""
    card = torch.cuda.get_device_properties(device)
    source = [path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    libraries = [str(torch.__version__), torch.version.cuda, torch.backends.cudnn.version()]
    with suppress(PackageNotFoundError):
        libraries.append(version("triton"))
    return [card.name, card.major, card.minor, libraries, source]


def _run_trial(case: Case, batch: int, device: torch.device) -> tuple[str | None, bool]:
    """Why the trial failed, if it did, and whether that is worth remembering."""
    # -P and the path make it import what this process imported, and nothing that lies in the working folder.
    command = [sys.executable, "-P", "-m", f"{__package__}.trial", case.to_json(), str(batch), str(device)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        run = subprocess.run(command, capture_output=True, env=environment, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        return f"it did not finish in {_PATIENCE} s", True
    except OSError as error:
        return str(error), False
    if run.returncode == 0:
        return None, True
    if run.returncode < 0:  # A signal may be the kernel's fault, or a job limit's or the user's.
        return f"it died of signal {-run.returncode}", -run.returncode not in _OUTSIDE_SIGNALS
    reason = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return reason or f"it exited with {run.returncode}", run.returncode != OUT_OF_MEMORY


class Verdicts:
    """A pass holds for its batch and all smaller ones. A failure holds for every batch."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._passed: dict[Case, int] = {}
        self._failed: set[Case] = set()

    def _find(self, case: Case, batch: int) -> dict[str, Any]:
        path = user_cache_path("sdb-sampler") / "fused" / f"{digest([_setting(self._device), case.to_json()])}.json"
        with suppress(InputError, OSError, KeyError, TypeError):
            known = read_json(path)
            if known["failure"] or known["batch"] >= batch:
                return known | {"retry": f"; delete {path} to check again"}
        _log.warning("Checking the fused kernels on this GPU at batch %d; the verdict is kept for later runs", batch)
        failure, lasting = _run_trial(case, batch, self._device)
        verdict = {"batch": batch, "failure": failure}
        if lasting:
            with suppress(OSError):  # With a read-only home, each run checks for itself.
                write_json(path, verdict)
        return verdict | {"retry": ""}

    def allow(self, case: Case, batch: int) -> bool:
        """Whether the fused path may run. The first question about a case may start its trial."""
        if case not in self._passed and len(self._passed) + len(self._failed) >= _MOST_CASES:
            return False
        if case not in self._failed and batch > self._passed.get(case, 0):
            verdict = self._find(case, batch)
            if verdict["failure"]:
                self._failed.add(case)
                message = "The fused kernels failed their check here (%s), so the plain ones run%s"
                _log.warning(message, verdict["failure"], verdict["retry"])
            else:
                self._passed[case] = verdict["batch"]
        return case not in self._failed
