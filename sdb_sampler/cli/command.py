"""How a command prints, and how it reports an error. Imports nothing heavy."""

import errno
import sys
from typing import Any

import click

from ..errors import InputError
from ..runtime.memory import keep_freed_memory, needing_memory
from ..runtime.processes import Processes
from ..runtime.threads import limit_idle_spinning

ARGUMENTS = "sdb.arguments"  # Where a command's context keeps the words that it was given.
CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 120}


class Program(click.Command):
    """A program's entry point. It leaves patterns for the package to match, which click on Windows would expand."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        return super().main(*arguments, windows_expand_args=False, **options)


class Group(Program, click.Group):
    """A program with subcommands."""


class Command(Program):
    """Turns bad input into one line and a non-zero exit."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            message = error.format_message()
            if "unexpected extra argument" in message:
                message = f"{message[:120]}; put a pattern such as 'folder/*.png' in quotes"
            raise click.UsageError(message) from None

    def invoke(self, ctx: click.Context) -> Any:
        keep_freed_memory(large_images=bool(ctx.params.get("tile")))
        limit_idle_spinning()
        try:
            with needing_memory("go on"):
                return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            place = f": {error.filename}" if error.filename else ""
            raise click.ClickException(f"{error.strerror or error}{place}") from None


def say(text: object) -> None:
    """Prints once, however many processes there are, in characters that the terminal has."""
    if Processes.launched().leads:
        encoding = sys.stdout.encoding or "utf-8"
        click.echo(str(text).encode(encoding, "replace").decode(encoding))
