import gc
import io
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import numpy as np
import pytest
from PIL import Image

import captk


@pytest.fixture(scope="module")
def captioner(bundle):
    with captk.Captioner.load(bundle) as loaded:
        yield loaded


def test_captions_name_what_is_in_the_photo(captioner, photos):
    for photo, caption in zip(photos, captioner.caption_many(photos), strict=True):
        assert set(photo.stem.split("-")[:2]) <= set(caption.text.split())


def test_every_kind_of_source_gives_the_same_caption(captioner, photos):
    sources = [photos[0], photos[0].read_bytes(), Image.open(photos[0]), np.asarray(Image.open(photos[0]))]
    with photos[0].open("rb") as file:
        assert len({captioner.caption(source) for source in (*sources, file, io.BytesIO(sources[1]))}) == 1


def test_a_bad_photo_keeps_its_place(captioner, photos):
    results = list(captioner.caption_many([b"x"] * 40 + [photos[0], "missing.jpg", photos[-1]]))
    assert [isinstance(result, captk.PhotoError) for result in results] == [True] * 40 + [False, True, False]
    assert results[-1].text == captioner.caption(photos[-1]).text


def test_an_endless_source_is_read_only_a_few_batches_ahead(captioner, photos):
    taken = []
    assert len(list(islice(captioner.caption_many(taken.append(p) or p for p in cycle(photos)), 3))) == 3
    assert len(taken) <= 4 * captioner.runner.backend.max_batch


def test_a_source_may_reuse_its_buffer(captioner, photos):
    def frames():
        frame = np.empty((96, 96, 3), np.uint8)
        for photo in photos[::8]:
            frame[:] = Image.open(photo).resize((96, 96))
            yield frame

    copies = [frame.copy() for frame in frames()]
    assert list(captioner.caption_many(frames())) == list(captioner.caption_many(copies))


def test_one_banned_word_may_be_a_string(captioner, photos):
    colour = photos[0].stem.split("-")[0]
    assert colour not in captioner.caption(photos[0], banned=colour).text.split()


def test_wrong_use_is_refused_at_the_call(captioner, photos):
    with pytest.raises(captk.UsageError, match="one photo"):
        captioner.caption_many(str(photos[0]))
    with pytest.raises(captk.UsageError, match="beam"):
        captioner.caption_many(photos, beam=0)
    with pytest.raises(captk.UsageError, match="one photo"):
        captioner.caption_many(io.BytesIO(b"two\nlines"))
    with pytest.raises(TypeError, match="no option beams"):
        captioner.caption(photos[0], beams=5)


def test_close_waits_for_a_call_in_flight_and_frees_the_model(bundle, photos):
    captioner, reading, go = captk.Captioner.load(bundle), threading.Event(), threading.Event()
    backend, unfinished = weakref.ref(captioner.runner.backend), captioner.caption_many(cycle(photos))
    expected = next(unfinished).text

    class SlowFile:
        def read(self):
            reading.set()
            assert go.wait(60)
            return photos[0].read_bytes()

    with ThreadPoolExecutor() as pool:
        call = pool.submit(captioner.caption, SlowFile())
        assert reading.wait(60)
        closing = pool.submit(captioner.close)
        with pytest.raises(captk.UsageError, match="closed"):
            for _ in unfinished:  # Endless, until `close` has begun.
                pass
        assert not closing.done()
        go.set()
        assert call.result().text == expected
    gc.collect()
    assert backend() is None
    with pytest.raises(captk.UsageError, match="closed"):
        captioner.caption(photos[0])
    captioner.close()
