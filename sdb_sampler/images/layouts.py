"""The names of the layouts and of a pair's sides, apart from their code so that `--help` need not import it."""

LAYOUTS = ("auto", "single", "paired", "paired-reversed", "diode")
SIDES = ("source", "target", "both")
