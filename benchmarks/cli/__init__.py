"""`sdb-bench`. Each command parses, calls one public function and prints; heavy imports wait until it runs."""

import click

from sdb_sampler.cli.command import CONTEXT, Group

from .inspect import inspect
from .score import score
from .speed import speed
from .sweep import prepare_diode, sweep, table
from .tune import tune


@click.group(cls=Group, context_settings=CONTEXT, commands=[sweep, table, score, tune, speed, inspect, prepare_diode])
@click.version_option(package_name="sdb-sampler")
def main() -> None:
    """Compare, score, tune and time the samplers of a diffusion bridge."""
