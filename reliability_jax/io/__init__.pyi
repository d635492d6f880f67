from ._arviz import to_arviz
from ._calibrator import Calibrated, SavedCalibrator, load_calibrator
from ._checkpoint import Checkpoint
from ._corrupted import read_corrupted
from ._datasets import data_folder, fetch, load_dataset, standard_splits
from ._fit_file import load, save
from ._names import find_column
from ._output import replacing_files
from ._predictions import Predictions, read_predictions
from ._pretrained import load_resnet
from ._progress import progress_bar
from ._spectrum import read_spectrum
from ._table import Table, read_table

__all__ = [
    "Calibrated",
    "Checkpoint",
    "Predictions",
    "SavedCalibrator",
    "Table",
    "data_folder",
    "fetch",
    "find_column",
    "load",
    "load_calibrator",
    "load_dataset",
    "load_resnet",
    "progress_bar",
    "read_corrupted",
    "read_predictions",
    "read_spectrum",
    "read_table",
    "replacing_files",
    "save",
    "standard_splits",
    "to_arviz",
]
