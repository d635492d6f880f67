"""Intervals and sets that cover with probability at least 1 - alpha, whatever the model.

The guarantee is an average over calibration and test rows that are exchangeable, and that took no
part in training or recalibrating the model.
"""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
