"""Names that both the commands and the library need, apart from their code so that `--help` stays quick."""

FEATURES = ("inception", "dinov2", "random")
PROTOCOLS = ("ddbm", "ecsi")
METRICS = ("fd", "kid", "is", "lpips", "mse", "afd")
REPORTED = ("kid", "kid_paired", "is", "lpips", "mse", "afd")  # Beside the score.
