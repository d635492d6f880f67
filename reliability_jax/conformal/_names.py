"""The scores' names, apart from their code, so that a command checks its flag without JAX."""

REAL = ("absolute", "normalised", "quantile")
CLASSES = ("lac", "aps", "raps")
