"""captk: image captioning from training to a small GPU or a CPU.

>>> import captk
>>> captk.Captioner.load().caption("photo.jpg").text
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from captk_engines.errors import CaptkError, UsageError

if TYPE_CHECKING:
    from captk.bulk.job import caption_files as caption_files
    from captk.bulk.rows import Row as Row
    from captk.captioner import Captioner as Captioner
    from captk.deploy.build_engine import build_engine as build_engine
    from captk.deploy.calibrate import calibrate as calibrate
    from captk.deploy.export import export as export
    from captk.deploy.verify import verify as verify
    from captk.evaluation import evaluate as evaluate
    from captk.server.running import serve as serve
    from captk.server.settings import ServerSettings as ServerSettings
    from captk.store.recipe import load_recipe as load_recipe
    from captk.training.run import train as train
    from captk_engines.decode import Caption as Caption
    from captk_engines.images import PhotoError as PhotoError

# Each name is imported when first used, so that `import captk` is instant and captioning never loads PyTorch.
_HOMES = {
    "Caption": "captk_engines.decode",
    "Captioner": "captk.captioner",
    "PhotoError": "captk_engines.images",
    "evaluate": "captk.evaluation",
    "export": "captk.deploy.export",
    "load_recipe": "captk.store.recipe",
    "build_engine": "captk.deploy.build_engine",
    "train": "captk.training.run",
    "caption_files": "captk.bulk.job",
    "Row": "captk.bulk.rows",
    "serve": "captk.server.running",
    "ServerSettings": "captk.server.settings",
    "verify": "captk.deploy.verify",
    "calibrate": "captk.deploy.calibrate",
}
__all__ = ["CaptkError", "UsageError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'captk' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")
