import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch

from captk.models.encoders import load_encoder
from captk.training import features
from captk.training.features import Extractor, FeatureCache
from captk_engines.images import load_pixels


@pytest.fixture
def encoder(encoders, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTK_CACHE", str(tmp_path))
    monkeypatch.setattr(features, "has_fast_bf16", lambda device: False)
    return load_encoder(encoders[0])


def test_each_photo_gets_its_own_row_across_batches_and_broken_files(encoder, photos, tmp_path):
    paths = {str(number): photo for number, photo in enumerate(photos[:19])}
    with closing(FeatureCache(encoder, 2, False)) as cache:
        assert list(cache.fill(encoder, {"gone": tmp_path / "gone.png"} | paths, "tiny")) == ["gone"]
        pixels = np.stack([load_pixels(photo, [encoder.size])[0] for photo in paths.values()])
        assert torch.allclose(cache.read(list(paths))[0], encoder(torch.from_numpy(pixels))[0], atol=5e-3)


@pytest.mark.parametrize(("gain", "dtype"), [(1, torch.float16), (1e7, torch.float32)])
def test_fp16_gives_way_to_fp32_for_an_encoder_that_overflows(encoder, photos, gain, dtype):
    layer, computed = encoder.model.patch_embed.proj, []
    layer.weight *= gain
    layer.register_forward_hook(lambda module, inputs, output: computed.append(output.dtype))
    pixels = load_pixels(photos[0], [encoder.size])
    expected = encoder(torch.from_numpy(np.stack(pixels)))[0]
    extract = Extractor(encoder, torch.device("cpu"), 0, False)
    extract._fp16 = True  # As on Turing.
    assert torch.allclose(extract(pixels)[0].float(), expected, atol=0.05) and computed[-1] == dtype


def test_a_cache_in_wal_mode_keeps_its_rows_and_leaves_that_mode_once_it_is_free(encoder, photos, tmp_path):
    def stored():
        with closing(FeatureCache(encoder, 0, False)) as cache:
            return cache.read(["a"])[0]

    with closing(FeatureCache(encoder, 0, False)) as cache:
        cache.fill(encoder, {"a": photos[0]}, "tiny")
    expected, (path,) = stored(), (tmp_path / "features").iterdir()
    with closing(sqlite3.connect(path)) as other_run:
        other_run.executescript("PRAGMA journal_mode = WAL; SELECT count(*) FROM features;")
        assert torch.equal(stored(), expected)
    assert torch.equal(stored(), expected)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)
