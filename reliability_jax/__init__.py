"""How far a model's predictions can be trusted, on familiar data and under shift.

Subpackages load on first use, and importing this package changes no JAX setting.
"""

import lazy_loader

__version__ = "0.2.0"

# The public names are listed in __init__.pyi. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
