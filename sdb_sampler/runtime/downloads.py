"""Downloads whose failure says what to do instead."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError, first_line


@contextmanager
def explaining(what: str, advice: str) -> Iterator[None]:
    """Turns any failure into `cannot fetch <what> (<reason>); <advice>`."""
    try:
        yield
    except Exception as error:  # A client raises its own errors, its HTTP library's and the system's.
        raise InputError(f"cannot fetch {what} ({first_line(error)}); {advice}") from None


def from_hub(repository: str, file: str, advice: str) -> Path:
    """A file from Hugging Face or its local cache."""
    from huggingface_hub import hf_hub_download

    with explaining(f"{file} from huggingface.co/{repository}", advice):
        return Path(hf_hub_download(repository, file))
