"""The one exception raised for a cause the user can put right, and the limits it enforces."""

MAX_NFE = 10_000
MAX_PIXELS = 8192 * 8192
MAX_WORKING_PIXELS = 2048 * 2048
MAX_CELLS = 2_000
MAX_REPLICATES = 10_000
MAX_BUILT_IN = 1_000_000


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in ours."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0].split(". ")[0][:200] if lines else type(error).__name__


def some(names: list[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
