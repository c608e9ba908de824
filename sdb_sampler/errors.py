"""The one exception raised for a cause the user can put right."""


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


def require(condition: object, message: str) -> None:
    """Raises `InputError` with `message` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in ours."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0].split(". ")[0][:200] if lines else type(error).__name__
