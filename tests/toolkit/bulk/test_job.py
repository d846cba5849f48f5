import subprocess
import sys
from pathlib import Path

import pytest

import captk
from captk.bulk.job import caption_files
from tests.toolkit.bulk.albums import ALBUM, paths_in


def test_an_empty_or_mistyped_folder_fails_and_leaves_no_file(run):
    Path("empty").mkdir()
    empty, mistyped = run(["empty", "albun"], out="out.jsonl")
    assert "has no JPEG" in empty.error
    assert "no such file" in mistyped.error
    assert not Path("out.jsonl").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"out": "out.txt"},
        {"sidecar": ".PNG"},
        {"sidecar": "/../x"},
        {"sidecar": ""},
        {"sidecar": ".csv", "out": "album/a.csv"},
        {"overwrite": True},
        {"mix": True},
        {"min_confidence": 50},
        {"min_confidence": float("nan")},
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
        caption_files("album", checkpoint, **options).run()


def test_a_missing_photo_does_not_wait_for_the_model(run, monkeypatch):
    monkeypatch.delattr(captk.Captioner, "load")
    assert "no such file" in run("missing.jpg")[0].error


def test_a_job_that_nobody_iterates_still_writes_its_files(run, bundle):
    Path("album/bad.png").touch()
    with pytest.warns(RuntimeWarning, match="cannot read album/bad.png"):
        caption_files("album", bundle, out="out.csv")
    assert paths_in("out.csv") == sorted([*ALBUM, "album/bad.png"])


def test_a_job_goes_no_further_than_it_is_iterated(run, bundle):
    caption_files("album", bundle, out="out.csv").close()
    assert not Path("out.csv").exists()
    for _ in caption_files("album", bundle, out="out.csv"):
        break
    assert paths_in("out.csv") == ALBUM[:1]
    assert [row.path for row in caption_files("album", bundle, out="out.csv").run()] == ALBUM[1:]


def test_a_job_still_waiting_at_exit_says_so(bundle, photos, tmp_path):
    code = "import sys, captk; job = captk.caption_files(sys.argv[1], sys.argv[2], out='out.csv')"
    ended = subprocess.run(
        [sys.executable, "-c", code, photos[0], bundle], cwd=tmp_path, capture_output=True, text=True
    )
    assert "caption_files wrote nothing" in ended.stderr
