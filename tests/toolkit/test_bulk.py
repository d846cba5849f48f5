import csv
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import captk
from captk.bulk.job import caption_files
from captk.bulk.layouts import Csv
from captk.bulk.rows import Row

both_layouts = pytest.mark.parametrize("out", ["out.jsonl", "out.csv"])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs links and names of any bytes")


@pytest.fixture(scope="module")
def captioner(bundle):
    return captk.Captioner.load(bundle)


@pytest.fixture
def run(captioner, bundle, photos, tmp_path, monkeypatch):
    """Works in a folder that holds album/a.png, b.png and c.png, on a model that is loaded once."""
    monkeypatch.setattr(captk.Captioner, "load", lambda *arguments: captk.Captioner(captioner.runner))
    monkeypatch.chdir(tmp_path)
    Path("album").mkdir()
    for name, photo in zip("abc", photos[::24], strict=True):
        shutil.copy(photo, f"album/{name}.png")
    return lambda paths="album", **options: list(caption_files(paths, bundle, **options))


def rows_in(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if str(path).endswith(".csv") else map(json.loads, file))


def paths_in(path):
    return sorted(row["path"] for row in rows_in(path))


ALBUM = ["album/a.png", "album/b.png", "album/c.png"]


def test_an_empty_or_mistyped_folder_fails_and_leaves_no_file(run):
    Path("empty").mkdir()
    empty, mistyped = run(["empty", "albun"], out="out.jsonl")
    assert "has no JPEG" in empty.error
    assert "no such file" in mistyped.error
    assert not Path("out.jsonl").exists()


@both_layouts
def test_a_file_cut_anywhere_is_finished(run, out):
    Path("album/a\u00e9.png").write_bytes(b"broken")
    run(out=out)
    whole, expected = Path(out).read_bytes(), {row["path"]: row.get("caption") for row in rows_in(out)}
    ends = [index for index, byte in enumerate(whole) if byte in b"\n\xc3"]
    for length in {*range(0, len(whole), 13), *(end + shift for end in ends for shift in (-2, -1, 0, 1))}:
        Path(out).write_bytes(whole[:length] + b"\0" * (length % 2))
        run(out=out)
        assert sorted((row["path"], row.get("caption")) for row in rows_in(out)) == sorted(expected.items())


@both_layouts
def test_other_spellings_and_working_directories_resume(run, out, tmp_path, monkeypatch):
    assert len(run(["album", "./album/a.png"], out=out)) == 3
    Path("link").symlink_to("album")
    for spelling in ("./album/", "link", "album/../album", tmp_path / "album"):
        assert run(spelling, out=out) == []
    monkeypatch.chdir("album")
    shutil.copy("a.png", "d.png")
    assert [row.path for row in run(".", out=f"../{out}")] == ["./d.png"]
    assert paths_in(tmp_path / out) == [*ALBUM, "album/d.png"]


def test_the_same_spelling_of_another_folder_is_not_taken_for_done(run, monkeypatch):
    run(out="out.jsonl")
    shutil.copytree("album", "other/album")
    monkeypatch.chdir("other")
    assert len(run(out="../out.jsonl")) == 3


@both_layouts
def test_failed_photos_are_tried_again_and_keep_one_row(run, out):
    Path("album/bad.png").touch()
    run(["album", "gone.png"], out=out)
    assert [bool(row.error) for row in run(out=out)] == [True]
    shutil.copy("album/a.png", "album/bad.png")
    assert [bool(row.error) for row in run(out=out)] == [False]
    assert paths_in(out) == sorted([*ALBUM, "album/bad.png", "gone.png"])
    assert [row["path"] for row in rows_in(out) if row.get("error")] == ["gone.png"]


@linux_only
@both_layouts
def test_any_file_name_resumes(run, out):
    names = ["two\nlines", os.fsdecode(b"caf\xe9"), '=1+1;"x",y', " space", "\u0635\u0648\u0631\u0629", "a\\u0041"]
    for name in names:
        shutil.copy("album/a.png", f"{name}.png")
    assert not any(row.error for row in run(".", out=out))
    assert run(".", out=out) == []
    assert len(rows_in(out)) == Path(out).read_bytes().count(b"\n") - out.endswith(".csv") == 9


@both_layouts
def test_a_file_saved_again_by_an_editor_resumes(run, out):
    run(ALBUM[:2], out=out)
    content = Path(out).read_bytes().replace(b"path,caption", b'"path","caption"')
    Path(out).write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n"))
    assert [row.path for row in run(out=out)] == ALBUM[2:]
    assert paths_in(out) == ALBUM


@pytest.mark.parametrize(
    ("out", "content"),
    [
        ("out.jsonl", b"my notes"),
        ("out.jsonl", b'{"path": "a.png", "caption": "written by a person"}'),
        ("out.jsonl", b'{"path": "a.png", "error": "x"}\n{"path": "cut\n{"path": "b.png", "error": "x"}\n'),
        ("out.jsonl", b"\xff\xd8\xff\xe0"),
        ("out.jsonl", b"\0" * (3 << 20) + b"data"),
        ("out.csv", b"path,caption\na.png,a cat\n"),
        ("out.csv", b"path,notes"),
        ("out.csv", b"path,caption,score,error\na.png,a cat,-1,,my note\n"),
        ("out.csv", b"path,caption,score,error\ncaf\xe9.png,a cat,-1,\n"),
    ],
    ids=range(9),
)
def test_a_file_that_captk_did_not_write_is_left_alone(run, out, content):
    Path(out).write_bytes(content)
    with pytest.raises(captk.CaptkError, match="left as it is"):
        run(out=out)
    assert Path(out).read_bytes() == content


def test_csv_cells_stay_text():
    caption = captk.Caption("=cmd", -1.5, (captk.Caption("-a b", -2.0),))
    assert Csv(2, ".").line(Row("@a.png", caption)) == '"./@a.png","\'=cmd",-1.5,"\'-a b",-2.0,""'
    assert Csv(1, ".").line(Row("1-2", error="x;=1")) == '"./1-2","","","x;=1"'


@both_layouts
def test_eval_reads_the_results(run, out):
    Path("album/a.png").rename("=a.png")
    Path("album/bad.png").touch()
    captions = {row.path: str(row.caption) for row in run(["=a.png", "album"], out=out, n_best=2)}
    Path("data.json").write_text(json.dumps([{"image": path, "caption": text} for path, text in captions.items()]))
    evaluation = captk.evaluate(Path("data.json"), results=Path(out))
    assert (evaluation.scores.photos, len(evaluation.skipped)) == (3, 1)
    assert evaluation.scores.rouge_l == pytest.approx(1)


def test_sidecars_never_replace_unless_asked(run):
    Path("album/a.txt").write_text("mine")
    rows = run(sidecar="txt")
    assert [Path(f"album/{name}.txt").read_text() for name in "abc"] == ["mine", *(f"{row.caption}\n" for row in rows)]
    first = run(sidecar=".txt", overwrite=True)[0]
    assert Path("album/a.txt").read_text() == f"{first.caption}\n"


def test_photos_of_one_name_get_a_sidecar_each(run, caplog):
    shutil.copy("album/b.png", "album/A.jpg")
    shutil.copy("album/b.png", "album/c.png.jpg")
    run("album/a.png", sidecar=".txt")
    run(sidecar=".txt")
    names = {path.name for path in Path("album").glob("*.txt")}
    assert names == {"a.png.txt", "A.jpg.txt", "b.txt", "c.txt", "c.png.jpg.txt"}
    assert Path("album/A.jpg.txt").read_text() == Path("album/b.txt").read_text() != Path("album/a.png.txt").read_text()


def test_rows_and_sidecars_are_each_completed(run):
    run(ALBUM[0], out="out.csv")
    run(ALBUM[1], sidecar=".txt")
    run(out="out.csv", sidecar=".txt")
    assert paths_in("out.csv") == ALBUM
    assert len(list(Path("album").glob("*.txt"))) == 3


def test_a_sidecar_that_cannot_be_written_fails_its_photo_alone(run):
    Path("album/a.txt").mkdir()
    assert [bool(row.error) for row in run(sidecar=".txt", overwrite=True)] == [True, False, False]


@pytest.mark.parametrize(
    "options",
    [
        {"out": "out.txt"},
        {"sidecar": ".PNG"},
        {"sidecar": "/../x"},
        {"sidecar": ""},
        {"sidecar": ".csv", "out": "album/a.csv"},
        {"overwrite": True},
        {"workers": 2},
        {"ray": "ray://head"},
        {"beam": 0},
        {"min_length": 5, "max_length": 4},
        {"max_length": 999},
        {"banned": ["two words"]},
        {"backend": "onxruntime"},
    ],
    ids=str,
)
def test_wrong_options_are_refused_before_the_model_loads(run, checkpoint, monkeypatch, options):
    monkeypatch.delattr(captk.Captioner, "load")
    with pytest.raises(captk.UsageError):
        list(caption_files("album", checkpoint, **options))


def test_a_missing_photo_does_not_wait_for_the_model(run, monkeypatch):
    monkeypatch.delattr(captk.Captioner, "load")
    assert "no such file" in run("missing.jpg")[0].error
