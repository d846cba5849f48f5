import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from captk.bulk.job import caption_files
from captk.photos.ledger import SidecarLedgers
from tests.toolkit.bulk.albums import ALBUM, captions_in, edit, paths_in


@pytest.fixture(params=["out.csv", "out.jsonl", ".txt", ".xmp", ".json"])
def output(request, run):
    """The same rules hold for every place where captions are kept."""

    class Output:
        name = request.param
        is_sidecar = name.startswith(".")

        def run(self, **options):
            rows = run(**{"sidecar" if self.is_sidecar else "out": self.name}, **options)
            return "".join(Path(row.path).stem for row in rows)

        def file(self, stem):
            return Path(f"album/{stem}{self.name}" if self.is_sidecar else self.name)

        def caption(self, stem):
            if not self.is_sidecar:
                assert paths_in(self.name) == ALBUM
                return captions_in(self.name)[f"{stem}.png"] or None
            if not self.file(stem).exists():
                return None
            text = self.file(stem).read_text(encoding="utf-8")
            if self.name == ".xmp":
                return ElementTree.fromstring(text).findtext(".//{*}description/{*}Alt/{*}li")
            return json.loads(text)["caption"] if self.name == ".json" else text.strip()

    return Output()


def test_a_replaced_photo_is_redone_even_with_an_old_date(output, texts):
    assert output.run() == "abc"
    before = Path("album/a.png").stat()
    shutil.copy("album/b.png", "album/a.png")
    os.utime("album/a.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (output.run(), output.caption("a"), output.run()) == ("a", texts[1], "")


def test_a_copied_album_is_not_redone(output):
    output.run()
    Path("album").rename("first")
    shutil.copytree("first", "album", copy_function=shutil.copy)
    assert output.run() == ""


def test_an_edit_stays_until_it_is_deleted(output, texts, caplog):
    output.run()
    edit(output.file("a"), texts[0], "mine")
    shutil.copy("album/b.png", "album/a.png")
    assert output.run() == ""
    assert "photos have changed (album/a.png)" in caplog.text
    assert (output.run(overwrite=True), output.caption("a")) == ("bc", "mine")
    edit(output.file("a"), "mine", "")
    assert (output.run(), output.caption("a")) == ("a", texts[1])


def test_a_caption_does_not_outlive_its_photo(output, texts):
    output.run()
    Path("album/a.png").write_bytes(b"broken")
    assert (output.run(), output.caption("a")) == ("a", None)
    shutil.copy("album/c.png", "album/a.png")
    assert (output.run(), output.caption("a")) == ("a", texts[2])


def test_an_older_copy_put_back_is_not_taken_for_an_edit(output, texts):
    output.run()
    older = output.file("a").read_bytes()
    shutil.copy("album/b.png", "album/a.png")
    output.run()
    output.file("a").write_bytes(older)
    assert (output.run(), output.caption("a")) == ("a", texts[1])


def test_without_a_ledger_only_overwrite_replaces(output, texts, caplog):
    output.run()
    for ledger in [*Path().glob(".*.captk"), *Path("album").glob(".captk-*")]:
        ledger.unlink()
    shutil.copy("album/b.png", "album/a.png")
    os.utime(output.file("a"), (1e9, 1e9))
    assert (output.run(), output.caption("a")) == ("", texts[0])
    assert "photos are newer" in caplog.text
    assert (output.run(overwrite=True), output.caption("a")) == ("abc", texts[1])


def test_doubtful_photos_are_done_without_a_caption(output, texts, confident):
    assert (output.run(min_confidence=0.45), output.run(min_confidence=0.45)) == ("abc", "")
    assert [output.caption(stem) for stem in "abc"] == [*texts[:2], None]
    shutil.copy("album/c.png", "album/b.png")
    assert (output.run(min_confidence=0.45), output.caption("b")) == ("b", None)
    assert (output.run(overwrite=True), output.caption("c")) == ("abc", texts[2])


def test_an_edit_made_during_the_run_stays(run, bundle, texts):
    run(out="out.csv", sidecar=".txt")
    job = caption_files("album", bundle, out="out.csv", sidecar=".txt", overwrite=True)
    next(job)
    Path("album/c.txt").write_text("mine")
    edit("out.csv", texts[1], "mine too")
    job.run()
    assert (Path("album/c.txt").read_text(), captions_in("out.csv")["b.png"]) == ("mine", "mine too")


def test_a_ledger_stays_short_and_survives_a_cut(run):
    for _ in range(50):
        run(sidecar=".txt", overwrite=True)
    ledger = Path("album/.captk-sidecars")
    assert ledger.read_bytes().count(b"\n") < 110
    ledger.write_bytes(ledger.read_bytes() + b'\n{"name": "a.t')
    shutil.copy("album/b.png", "album/a.png")
    assert [len(run(sidecar=".txt")) for _ in range(2)] == [1, 0]
    assert SidecarLedgers().wrote("album/a.txt", Path("album/b.txt").read_text())
    assert not SidecarLedgers().wrote("album/a.txt", "mine")
