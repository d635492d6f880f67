"""Files in and out."""

from reliability_jax.io._arviz import to_arviz
from reliability_jax.io._calibrator import Calibrated, SavedCalibrator, load_calibrator
from reliability_jax.io._corrupted import read_corrupted
from reliability_jax.io._datasets import data_folder, fetch, load_dataset, standard_splits
from reliability_jax.io._names import find_column
from reliability_jax.io._output import replacing_files
from reliability_jax.io._predictions import Predictions, read_predictions
from reliability_jax.io._table import Table, read_table

__all__ = [
    "Calibrated",
    "Predictions",
    "SavedCalibrator",
    "Table",
    "data_folder",
    "fetch",
    "find_column",
    "load_calibrator",
    "load_dataset",
    "read_corrupted",
    "read_predictions",
    "read_table",
    "replacing_files",
    "standard_splits",
    "to_arviz",
]
