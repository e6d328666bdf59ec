"""What a plugin implements and how it is found. Nothing here loads torch.

The names in `__init__.pyi` are imported on first use, so that a command which needs no plugin does not pay for numpy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
