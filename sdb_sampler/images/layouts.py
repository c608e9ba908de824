"""The names of the layouts, apart from their code so that `--help` need not import it."""

LAYOUTS = ("auto", "single", "paired", "paired-reversed", "diode")
