"""Folders with one writer."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError
from .files import remove_if_empty

_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Holds `folder` against other runs. The system releases the hold if the process dies.

    A file system without locks gives no hold, since a marker file would outlive a killed run and block its resumption.
    If nothing was written, no folder is left behind.
    """
    from filelock import FileLock, Timeout

    created = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ".lock"
    lock = FileLock(path, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is writing to {folder}; wait for it, or choose another --out") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove it while it is held; there, releasing does.
            path.unlink()
        lock.release()
        remove_if_empty(created)
