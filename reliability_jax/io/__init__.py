"""Files in and out."""

from reliability_jax.io._arviz import to_arviz
from reliability_jax.io._names import find_column
from reliability_jax.io._output import replacing_files
from reliability_jax.io._table import Table, read_table

__all__ = ["Table", "find_column", "read_table", "replacing_files", "to_arviz"]
