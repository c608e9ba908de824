"""What this package's commands leave in a folder, so that it is not read as input or lost to a later run."""

import json
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..runtime.files import STORE_MARKER

REPORT_FOLDER = "_report"
JOURNAL_FOLDER = f"{REPORT_FOLDER}/written"  # A file for each process, with a line of JSON for each sample.
RECORD_FILE = f"{REPORT_FOLDER}/settings.json"
_SWEEP_PICTURE = re.compile(r"score_vs_\w+\.(png|pdf)|contact_sheet\.png")
_SWEEP_FOLDER = re.compile(r"cache|earlier(-[0-9]+)?")
_SWEEP_SAMPLES = re.compile(r".*_seed=-?[0-9]+_[0-9a-f]{8}")


class Written(NamedTuple):
    """A line of the journal: a sample's path below the folder, a hash of what decided it, and its content."""

    name: str
    key: str
    size: int
    checksum: int

    def line(self) -> bytes:
        """It starts with the line break, so that a line cut short by a full disk spoils no other."""
        return b"\n" + json.dumps(self).encode()

    def describes(self, content: bytes) -> bool:
        """Whether this is what was written."""
        return (len(content), zlib.crc32(content)) == (self.size, self.checksum)


def read_journal(folder: Path) -> dict[str, Written]:
    """The samples that runs wrote, or were about to write, below `folder`."""
    journal = {}
    for path in sorted((folder / JOURNAL_FOLDER).glob("[0-9]*")):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                entry = Written(*json.loads(line))
                name = Path(entry.name)
                if not name.anchor and ".." not in name.parts:
                    journal[entry.name] = entry
    return journal


def has_unlisted_samples(folder: Path) -> bool:
    """Whether `folder` holds the samples of a release that kept no journal."""
    return (folder / RECORD_FILE).is_file() and not (folder / JOURNAL_FOLDER).is_dir()


def sample_output(folder: Path) -> set[Path]:
    """The files that `sdb-sample` wrote with `folder` as its --out."""
    sizes = {folder / name: entry.size for name, entry in read_journal(folder).items()}
    return {path for path, size in sizes.items() if path.is_file() and path.stat().st_size in (0, size)}


def is_sweep_picture(path: Path) -> bool:
    """Whether it has the name of a sweep's plot or contact sheet."""
    return bool(_SWEEP_PICTURE.fullmatch(path.name))


def sweep_output(folder: Path) -> set[Path]:
    """The pictures and folders that `sdb-bench` wrote with `folder` as its --out."""
    tables = (folder / "table2.csv").is_file() and (folder / "results.csv").is_file()
    if not (tables or (folder / "cache" / STORE_MARKER).is_file()):
        return set()
    own = {path for path in folder.iterdir() if is_sweep_picture(path) or _SWEEP_FOLDER.fullmatch(path.name)}
    return own | {path for path in folder.glob("samples/*") if _SWEEP_SAMPLES.fullmatch(path.name)}
