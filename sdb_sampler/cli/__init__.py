"""`sdb-sample`, and what it shares with `sdb-bench`. No library module imports this package."""

from .sample import main

__all__ = ["main"]
