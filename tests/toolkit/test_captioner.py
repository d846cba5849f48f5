import gc
import io
import sqlite3
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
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
    endless = (taken.append(photo) or photo for photo in cycle(photos))
    assert len(list(islice(captioner.caption_many(endless, read_ahead=True), 3))) == 3
    assert len(taken) <= 4 * captioner.runner.backend.max_batch


def test_a_source_may_reuse_its_buffer(captioner, photos):
    def frames():
        frame = np.empty((96, 96, 3), np.uint8)
        for photo in photos[::8]:
            frame[:] = Image.open(photo).resize((96, 96))
            yield frame

    copies = [frame.copy() for frame in frames()]
    assert list(captioner.caption_many(frames(), read_ahead=True)) == list(captioner.caption_many(copies))


def test_a_result_is_given_before_the_next_photo_is_waited_for(captioner, photos):
    results = []

    def burst():
        for number, photo in enumerate(photos[:40]):
            assert len(results) == number
            yield photo

    for result in captioner.caption_many(burst()):
        results.append(result)
    assert len(results) == 40


@pytest.mark.parametrize(("kind", "read_ahead"), [(list, None), (iter, True)])
def test_photos_that_are_read_ahead_form_batches(captioner, photos, monkeypatch, kind, read_ahead):
    sizes, run = [], captioner._run
    monkeypatch.setattr(captioner, "_run", lambda batch, search: sizes.append(len(batch)) or run(batch, search))
    list(captioner.caption_many(kind(photos), read_ahead=read_ahead))
    assert sizes[:3] == [2 * captioner.runner.backend.max_batch] * 3


@pytest.mark.parametrize("read_ahead", [None, True])
def test_a_source_that_raises_loses_no_photo(captioner, photos, read_ahead):
    def failing():
        yield from photos[:5]
        raise OSError("unplugged")

    results = captioner.caption_many(failing(), read_ahead=read_ahead)
    assert list(map(str, islice(results, 5))) == list(map(str, captioner.caption_many(photos[:5])))
    with pytest.raises(OSError, match="unplugged"):
        next(results)


def test_a_source_may_be_tied_to_its_thread(captioner, photos):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table photos (content)")
        database.executemany("insert into photos values (?)", [(photo.read_bytes(),) for photo in photos])
        results = captioner.caption_many(row[0] for row in database.execute("select content from photos"))
        assert list(map(str, results)) == list(map(str, captioner.caption_many(photos)))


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
