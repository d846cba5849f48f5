"""What is encoded, kept and forgotten."""

import errno
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
import pillow_heif
import pytest

import captk
from captk.find import indexing
from captk.store.finding import index_folder
from tests import shapes


def rows(index, table):
    with closing(sqlite3.connect(next(index.glob("*.sqlite")))) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def retrain(bundle):
    manifest = msgspec.structs.replace(captk.Bundle.open(bundle).manifest, weights_sha256="0" * 64)
    (bundle / "manifest.json").write_bytes(msgspec.json.encode(manifest))


def listing(folder):
    return sorted(folder.rglob("*"))


def test_only_what_is_new_or_changed_is_encoded_and_nothing_is_written_among_the_photos(finder, album, encoded, index):
    before = listing(album)
    assert len(finder.album(album)) == len(encoded) == 8 and listing(album) == before
    encoded.clear()
    changed, touched = album / "red-white-0.png", album / "blue-white-0.png"
    shapes.draw("green", "white", 100).save(changed)
    shapes.draw("green", "white", 101).save(album / "new.png")
    os.utime(touched, (1, 1))
    found = {Path(match.path).name for match in finder.find("green", album, top=4)}
    assert found == {"green-white-0.png", "green-black-0.png", changed.name, "new.png"}
    assert sorted(encoded) == [str(album / "new.png"), str(changed)]
    assert rows(index, "photos") == 9


def test_a_warm_search_neither_loads_the_model_nor_reads_a_photo_nor_writes(
    finder, finding_bundle, album, index, monkeypatch
):
    first = finder.find("red", album)
    written = [path.stat().st_mtime_ns for path in listing(index)]
    monkeypatch.delattr(captk.Captioner, "load")
    monkeypatch.delattr(indexing, "stamps_of")
    assert captk.Finder(finding_bundle).find("red", album) == first
    assert len(captk.Finder(finding_bundle).like(first[0].path, album / "night")) >= 3
    assert [path.stat().st_mtime_ns for path in listing(index)] == written


def test_a_deleted_photo_leaves_no_trace(finder, album, index):
    vector = indexing.pack(finder.photo_vectors([album / "red-white-0.png"])[0])
    finder.album(album)
    assert vector in next(index.iterdir()).read_bytes()
    (album / "red-white-0.png").unlink()
    assert len(finder.album(album)) == rows(index, "photos") == rows(index, "files") == 7
    assert vector not in next(index.iterdir()).read_bytes()


def test_a_moved_album_is_not_even_read_and_copies_and_new_names_are_not_encoded(
    finder, album, encoded, index, monkeypatch
):
    finder.album(album)
    encoded.clear()
    moved = album.rename(album.with_name("moved"))
    with monkeypatch.context() as patch:
        patch.delattr("captk.photos.identity.sha256_of")
        assert all(path.startswith(str(moved)) for path in finder.album(moved).paths)
    assert rows(index, "files") == 8
    (moved / "red-white-0.png").rename(moved / "night" / "renamed.png")
    assert len(finder.album(moved)) == len(finder.album(shutil.copytree(moved, album))) == 8
    assert (encoded, rows(index, "photos"), rows(index, "files")) == ([], 8, 16)


def test_searching_a_part_forgets_nothing_of_the_rest(finder, album, encoded, index):
    hidden = album / ".private"
    hidden.mkdir()
    shapes.draw("red", "white", 100).save(hidden / "a.png")
    shapes.draw("red", "white", 101).save(album / "scan", "PNG")
    everything = [album, hidden, album / "scan"]
    assert len(finder.album(everything)) == 10
    assert [len(finder.album(part)) for part in (album / "night", album / "red-white-0.png", album)] == [4, 1, 8]
    assert len(finder.album(everything)) == len(encoded) == 10 and rows(index, "missing") == 0


def test_a_photo_that_several_paths_lead_to_counts_once(finder, album, monkeypatch):
    monkeypatch.chdir(album)
    (link := album.with_name("link")).symlink_to(album)
    found = finder.album(["red-white-0.png", "night", ".", link])
    assert len(found) == 8 and {"red-white-0.png", f"night{os.sep}red-black-0.png"} < set(found.paths)


def test_an_unplugged_drive_is_remembered_for_a_while(finder, album, encoded, index, monkeypatch):
    finder.album(album)
    mount, away = album / "night", album.with_name("away")
    for _ in range(2):  # Coming back starts the time anew.
        mount.rename(away)
        mount.mkdir()
        assert len(finder.album(album)) == 4
        with pytest.raises(captk.CaptkError, match="has no JPEG"):
            finder.album(mount)
        assert len(finder.album([album, mount]).problems) == 1
        away.replace(mount)
        assert len(finder.album(album)) == len(encoded) == 8 and rows(index, "missing") == 0
    shutil.rmtree(mount)
    finder.album(album)
    later = time.time() + 31 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    finder.album(album)
    assert [rows(index, table) for table in ("photos", "files", "missing")] == [4, 4, 0]


def test_an_unreadable_photo_is_reported_once_and_tried_again_only_when_something_changed(
    finder, album, encoded, said, monkeypatch
):
    (broken := album / "broken.jpg").write_bytes(b"not a photo")
    (album / "dangling.jpg").symlink_to("nowhere")
    for _ in range(2):
        found = finder.album(album)
        assert (len(found), len(found.unreadable), len(said), encoded.count(str(broken))) == (8, 2, 2, 1)
    monkeypatch.setattr(indexing, "__version__", "99")
    finder.album(album)
    assert (len(said), encoded.count(str(broken))) == (2, 2)
    shapes.draw("red", "white", 100).save(broken)
    assert str(broken) in finder.album(album).paths


def test_a_heic_photo_is_tried_again_once_its_decoder_is_installed(finder, album, encoded, monkeypatch):
    pillow_heif.from_pillow(shapes.draw("red", "white")).save(photo := album / "phone.heic")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        assert finder.album(album).unreadable == finder.album(album).unreadable == [str(photo)]
    assert len(finder.album(album)) == 9 and encoded.count(str(photo)) == 2


@pytest.mark.parametrize("cause", [MemoryError(), OSError(errno.EIO, "Input/output error")])
def test_a_failure_that_is_not_the_photo_s_fault_is_tried_again(finder, captioner, album, said, monkeypatch, cause):
    def fail(photo):
        raise captk.PhotoError("cannot read it") from cause

    with monkeypatch.context() as patch:
        patch.setattr(captioner, "load_pixels", fail)
        with pytest.raises(captk.CaptkError, match="could be read"):
            finder.album(album)
    assert len(finder.album(album)) == len(said) == 8


def test_a_photo_replaced_while_it_is_indexed_is_not_taken_for_what_it_was(finder, captioner, album, monkeypatch):
    photo, load = album / "red-white-0.png", captioner.load_pixels
    original = photo.read_bytes()
    with monkeypatch.context() as patch:
        swap = lambda path: (shapes.draw("blue", "white", 100).save(path) if path == str(photo) else 0, load(path))[1]  # noqa: E731
        patch.setattr(captioner, "load_pixels", swap)
        finder.album(album)
    photo.write_bytes(original)
    assert str(photo) in [match.path for match in finder.find("red", album, top=2)]


def test_a_stopped_job_keeps_its_work(finder, captioner, photos, encoded, monkeypatch):
    stop, load = threading.Event(), captioner.load_pixels
    with monkeypatch.context() as patch:
        patch.setattr(captioner, "load_pixels", lambda path: (stop.set(), load(path))[1])
        assert 0 < len(finder.album(photos, stop)) < len(photos)
    assert len(finder.album(photos)) == len(photos) == len(encoded)


def test_two_searches_at_once_do_the_work_once(captioner, photos, encoded):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: captk.Finder(captioner).find("red", photos[0].parent), range(2))
    assert first == second and len(encoded) == len(set(encoded))


def test_a_kill_in_the_middle_of_a_write_loses_only_that_write(finder, album, encoded, index):
    first = finder.find("red", album)
    script = (
        "import os, sqlite3, sys; run = sqlite3.connect(sys.argv[1]).execute; run('PRAGMA cache_size = 1'); "
        "run('UPDATE photos SET vector = zeroblob(100000)'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script, next(index.iterdir())])
    assert list(index.glob("*-journal"))
    assert finder.find("red", album) == first and len(encoded) == 8


def test_a_damaged_index_is_named(finder, album, index):
    finder.album(album)
    next(index.iterdir()).write_bytes(b"x" * 5000)
    with pytest.raises(captk.CaptkError, match=f"damaged .*delete {index}"):
        finder.album(album)


def listed(folder):
    return next((item.model, item.status) for item in captk.cache().items if folder in item.paths)


def test_an_index_belongs_to_one_model_s_weights(naming_bundle, checkpoint, bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTK_CACHE", str(tmp_path / "cache"))
    assert index_folder(checkpoint) == index_folder(bundle)
    (own := tmp_path / "own").mkdir()
    shutil.copy(naming_bundle / "manifest.json", own)
    folder = index_folder(own)
    assert folder != index_folder(bundle) and listed(folder) == (str(own), "used")
    retrain(own)
    assert index_folder(own) != folder and listed(folder) == ("", "unused")


def test_a_model_that_is_replaced_while_in_use_adds_nothing_to_its_old_index(finding_bundle, album, index, tmp_path):
    own = shutil.copytree(finding_bundle, tmp_path / "own")
    finder = captk.Finder(own)
    retrain(own)
    with pytest.raises(captk.CaptkError, match="was replaced"):
        finder.album(album)
    assert rows(index, "photos") == 0


def test_damage_anywhere_in_the_index_gives_the_right_result_or_a_refusal(finder, album, index):
    expected, file, refused = finder.find("red", album), next(index.iterdir()), 0
    whole, chance = file.read_bytes(), random.Random(0)
    used = [at for at in range(0, len(whole), 8) if any(whole[at : at + 8])]
    for at in chance.sample(used, 150):
        damage = chance.choice([bytes(512), chance.randbytes(512), chance.randbytes(1)])
        file.write_bytes((whole[:at] + damage + whole[at + len(damage) :])[: len(whole)])
        try:
            assert finder.find("red", album) == expected
        except captk.CaptkError as error:
            assert str(index) in str(error)
            refused += 1
    assert refused > 30


def test_an_unwritable_cache_does_not_stop_a_search(finder, album, encoded, said, tmp_path, monkeypatch):
    monkeypatch.setattr("captk.find.finder.index_folder", index_folder)
    monkeypatch.setenv("CAPTK_CACHE", str(album / "red-white-0.png" / "cache"))
    assert finder.find("red", album) == finder.find("red", album)
    assert len(encoded) == 8 and ["cannot write to" in line for line in said] == [True]


def test_a_read_only_index_is_still_used(finder, album, encoded, index, monkeypatch):
    finder.album(album)
    before = next(index.iterdir()).read_bytes()
    monkeypatch.setenv("CAPTK_CACHE", str(index.parent))
    monkeypatch.setattr("captk_engines.cache.can_write", lambda folder: False)
    shapes.draw("red", "white", 100).save(album / "new.png")
    assert len(finder.album(album)) == len(encoded) == 9
    assert next(index.iterdir()).read_bytes() == before
