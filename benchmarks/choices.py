"""Names that both the commands and the library need, apart from their code so that `--help` stays quick."""

EXTRACTORS = ("inception", "dinov2", "random", "none")
PROTOCOLS = ("ddbm", "ecsi")
