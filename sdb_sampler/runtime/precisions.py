"""The names of the precisions, apart from their code so that `--help` need not import it."""

PRECISIONS = ("auto", "fp32", "fp16", "bf16", "fp8", "int8")
