"""Fetching pretrained files from the Hugging Face hub or a local folder, with failures that a user can act on."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

from captk_engines.errors import CaptkError, first_line


@contextmanager
def fetching(source: str) -> Iterator[None]:
    """Load `source` inside this block: the libraries' retry and load reports are muted, and a failure is one line."""
    loggers = [logging.getLogger(name) for name in ("huggingface_hub", "transformers", "timm")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    except CaptkError:
        raise
    except Exception as error:  # The hub client, its HTTP library, timm and transformers each raise their own types.
        if Path(source).exists():
            raise CaptkError(f"cannot load {source}: {first_line(error)}") from error
        raise CaptkError(
            f"cannot download {source} ({type(error).__name__}); check the name, and that this machine reaches "
            "huggingface.co: the network is needed only the first time"
        ) from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def read_config(source: str, name: str) -> dict[str, Any]:
    """A JSON file of a hub repository or a local model folder."""
    if Path(source).is_dir():
        return json.loads(Path(source, name).read_bytes())
    if not try_to_load_from_cache(source, name):
        get_hf_file_metadata(hf_hub_url(source, name))  # With no network this fails at once; a download retries.
    return json.loads(Path(hf_hub_download(source, name)).read_bytes())


def load_transformers_model(source: str, **options: Any) -> Any:
    """`AutoModel.from_pretrained` in FP32, refusing a model that it would fill up with random weights."""
    import torch
    from transformers import AutoModel
    from transformers.utils import logging as transformers_logging

    transformers_logging.set_verbosity_error()
    transformers_logging.set_tqdm_hook(lambda _, args, kwargs: transformers_logging.EmptyTqdm(*args, **kwargs))
    model, report = AutoModel.from_pretrained(source, dtype=torch.float32, output_loading_info=True, **options)
    missing = sorted(report["missing_keys"])
    if missing and all(key.startswith("pooler.") for key in missing):  # Classifiers are published without one.
        model.pooler = None
    elif missing:
        raise CaptkError(f"{source} lacks {len(missing)} of its model's weights, such as {missing[0]}")
    return model.eval()
