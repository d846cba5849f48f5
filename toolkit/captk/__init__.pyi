# The one list of public names. Type checkers and editors read it, and `__init__.py` imports from it on demand.
from . import bench as bench
from . import data as data
from . import evaluation as evaluation
from . import info as info
from . import metrics as metrics
from . import selftest as selftest
from . import study as study
from ._engine_types import Bundle as Bundle
from ._engine_types import Caption as Caption
from ._engine_types import CaptkError as CaptkError
from ._engine_types import Check as Check
from ._engine_types import Photo as Photo
from ._engine_types import PhotoError as PhotoError
from ._engine_types import UsageError as UsageError
from .bulk.captioning import Captioning as Captioning
from .bulk.job import caption_files as caption_files
from .bulk.rows import Row as Row
from .captioner import Captioner as Captioner
from .captioner import SearchKeywords as SearchKeywords
from .deploy.build_engine import build_engine as build_engine
from .deploy.calibrate import calibrate as calibrate
from .deploy.export import export as export
from .deploy.verify import Comparison as Comparison
from .deploy.verify import Difference as Difference
from .deploy.verify import Verification as Verification
from .deploy.verify import verify as verify
from .evaluation import Evaluation as Evaluation
from .evaluation import evaluate as evaluate
from .server.running import serve as serve
from .server.settings import ServerSettings as ServerSettings
from .store.checkpoint import Checkpoint as Checkpoint
from .store.recipe import Recipe as Recipe
from .store.recipe import load_recipe as load_recipe
from .training.run import train as train

__version__: str
