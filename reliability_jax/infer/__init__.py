"""Approximate inference on a `LogJoint`, and checks of how wrong it is.

Every method is `method(key, joint, *, init=None, ...) -> (posterior, info)`, and works under `jit`
and `vmap`. `init` is an unconstrained z. None raises on a numerical failure: read `info.ok`, and
`summary(info)` for advice.
"""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
