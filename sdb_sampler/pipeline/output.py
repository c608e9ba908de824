"""The folder that `sdb-sample` writes: what may be kept, what must go, and the journal that tells them apart."""

import os
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError, require
from ..images.codec import encode
from ..images.decoded import Decoded
from ..images.listing import NothingFound, list_images
from ..images.outputs import JOURNAL_FOLDER, RECORD_FILE, REPORT_FOLDER, Written, has_unlisted_samples, read_journal
from ..plan import Plan
from ..runtime.files import remove_if_empty, remove_partial_files, write_bytes
from ..wording import first_few
from .maps import map_names

PLAN_FILE = f"{REPORT_FOLDER}/plan.json"
SHEET_FILE = f"{REPORT_FOLDER}/contact_sheet.png"
TRAJECTORY_FILE = f"{REPORT_FOLDER}/trajectory.png"
ARCHIVE_FILE = f"{REPORT_FOLDER}/samples.npz"
_REPORTS = (RECORD_FILE, PLAN_FILE, SHEET_FILE, TRAJECTORY_FILE, ARCHIVE_FILE)


def held_names(path: Path) -> set[str]:
    """All that lies below `path` or that its journal lists, apart from the reports."""
    names = set(read_journal(path))
    seen = set()
    for folder, subfolders, files in os.walk(path, followlinks=True):
        place = Path(folder).relative_to(path)
        repeated = (real := os.path.realpath(folder)) in seen
        seen.add(real)
        subfolders[:] = [] if repeated else [name for name in subfolders if name != REPORT_FOLDER]
        names |= {(place / name).as_posix() for name in (*subfolders, *files)}
    return names


class OutputFolder:
    """`keys` gives each sample's path below `path`, with a hash of all that decides it."""

    def __init__(self, path: Path, keys: dict[str, str]) -> None:
        self.path = path
        self.keys = keys

    def _is_same_job(self, journal: Mapping[str, Written]) -> bool:
        return bool(journal) and all(self.keys.get(name) == entry.key for name, entry in journal.items())

    def holds_this_job(self) -> bool:
        """Whether samples were written here, and all of them are among this job's."""
        return self._is_same_job(read_journal(self.path))

    def _holds_plan(self, plan: Plan) -> bool:
        with suppress(InputError):
            return Plan.load(self.path / PLAN_FILE).rows == plan.rows
        return False

    def _refuse_unlisted_samples(self) -> None:
        """An older release listed no samples, so any that are not replaced could neither stay nor safely go."""
        with suppress(NothingFound):
            files = list_images(self.path, samples=True).files.values()
            left = [name for file in files if (name := file.relative_to(self.path).as_posix()) not in self.keys]
            advice = "remove them if they are old samples, or choose another --out"
            require(not left, f"{self.path} holds images that this run would not replace ({first_few(left)}); {advice}")

    def _survey(self, journal: Mapping[str, Written]) -> tuple[set[str], set[str]]:
        """The listed files that are as they were written, and those that a power cut left empty."""
        intact = set()
        emptied = set()
        for name, entry in journal.items():
            with suppress(FileNotFoundError):
                content = (self.path / name).read_bytes()
                if entry.describes(content):
                    intact.add(name)
                elif not content:
                    emptied.add(name)
        return intact, emptied

    def _check_losses(self, losses: Sequence[str], inputs: Sequence[Path], overwrite: bool) -> None:
        sources = {file.resolve() for file in inputs} if losses else set()
        clashes = [name for name in losses if (self.path / name).resolve() in sources]
        require(not clashes, f"the samples would replace their own inputs ({first_few(clashes)}); choose another --out")
        held = f"{self.path} already holds {first_few(losses)}, which this command did not make"
        require(overwrite or not losses, f"{held}; choose another --out, or add --overwrite")
        if has_unlisted_samples(self.path):
            self._refuse_unlisted_samples()

    def claim(self, plan: Plan, inputs: Sequence[Path], overwrite: bool) -> set[str]:
        """The samples that are finished already. It stops before anything is lost.

        With `overwrite` it removes other runs' samples and reports, and any file that has a sample's own name.
        """
        journal = read_journal(self.path)
        intact, emptied = self._survey(journal)
        finished = {name for name in intact if self.keys.get(name) == journal[name].key}
        harmless = finished | emptied
        in_the_way = [name for name in self.keys if name not in harmless and os.path.lexists(self.path / name)]
        stale = sorted(intact - self.keys.keys())
        maps = {name for sample in journal if "/" in sample for name in map_names(sample.partition("/")[2])}
        reports = [name for name in (*_REPORTS, *sorted(maps)) if (self.path / name).exists()]
        if self._holds_plan(plan):  # It may be the very file that the plan came from.
            reports.remove(PLAN_FILE)
        same_job = self._is_same_job(journal)
        self._check_losses([*in_the_way, *stale, *(() if same_job else reports)], inputs, overwrite)

        if not same_job or len(finished) < len(self.keys):
            self._remove([*reports, *in_the_way, *stale, *emptied])
        for folder in {self.path / REPORT_FOLDER, *((self.path / name).parent for name in journal)}:
            remove_partial_files(folder)
        self._rewrite_journal(journal[name] for name in finished)
        return finished

    def _remove(self, names: Sequence[str]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)
        folders = {folder for name in names for folder in Path(name).parents[:-1]}
        remove_if_empty(self.path / folder for folder in folders)

    def _rewrite_journal(self, entries: Iterable[Written]) -> None:
        folder = self.path / JOURNAL_FOLDER
        content = b"".join(entry.line() for entry in sorted(entries))
        if content:
            write_bytes(folder / "0", content)
        for path in folder.glob("[0-9]*"):
            if path.name != "0" or not content:
                path.unlink()

    def tidy_journal(self) -> None:
        """Joins the processes' lines in one order."""
        self._rewrite_journal(read_journal(self.path).values())

    @contextmanager
    def writing(self, rank: int) -> Iterator[Callable[[str, Decoded], None]]:
        """A function that saves one sample, from any thread. A sample is in the journal before it is in the folder."""
        lock = threading.Lock()
        with ExitStack() as stack:

            @cache
            def journal() -> BinaryIO:
                (self.path / JOURNAL_FOLDER).mkdir(parents=True, exist_ok=True)
                return stack.enter_context((self.path / JOURNAL_FOLDER / str(rank)).open("ab"))

            def write(name: str, picture: Decoded) -> None:
                content = encode(picture.pixels, Path(name).suffix, picture.place)
                with lock:
                    journal().write(Written(name, self.keys[name], len(content), zlib.crc32(content)).line())
                    journal().flush()
                write_bytes(self.path / name, content, durable=False)

            yield write
