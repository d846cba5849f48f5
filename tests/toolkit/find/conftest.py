import shutil

import pytest

import captk


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """Each test has an index of its own, while the compiled graphs stay shared."""
    (folder := tmp_path / "index").mkdir()
    monkeypatch.setattr("captk.find.finder.index_folder", lambda *model: folder)
    return folder


@pytest.fixture
def album(tmp_path, photos):
    """Two photos of each colour, those on black in a subfolder."""
    (folder := tmp_path / "album" / "night").mkdir(parents=True)
    for photo in photos:
        if photo.stem.endswith("-0"):
            shutil.copy(photo, folder if "black" in photo.name else folder.parent)
    return folder.parent


@pytest.fixture(scope="session")
def captioner(finding_bundle):
    with captk.Captioner.load(finding_bundle) as captioner:
        yield captioner


@pytest.fixture
def finder(captioner):
    with captk.Finder(captioner) as finder:
        yield finder


@pytest.fixture
def encoded(captioner, monkeypatch):
    """The photos that reach the model."""
    seen, load = [], captioner.load_pixels
    monkeypatch.setattr(captioner, "load_pixels", lambda photo: (seen.append(photo), load(photo))[1])
    return seen


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr("captk_engines.progress.log.warning", lines.append)
    return lines
