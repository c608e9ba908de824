"""The sizes beyond which a request is taken for a mistake."""

MAX_NFE = 10_000
MAX_PIXELS = 8192 * 8192
MAX_WORKING_PIXELS = 2048 * 2048
MAX_CELLS = 2_000
MAX_REPLICATES = 10_000
MAX_BUILT_IN = 1_000_000
