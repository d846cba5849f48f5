"""captk: image captioning from training to a small GPU or a CPU.

>>> import captk
>>> captk.Captioner.load().caption("photo.jpg").text
"""

import lazy_loader

import captk_engines  # noqa: F401 (It turns off other libraries' usage reporting, before any of them is imported.)

__version__ = "0.1.0"

# `__init__.pyi` lists the public names. Each is imported when first used, so that `import captk` is instant and
# captioning never loads PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
