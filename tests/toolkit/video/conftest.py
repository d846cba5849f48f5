import pytest

import captk


@pytest.fixture(scope="module")
def captioner(bundle):
    with captk.Captioner.load(bundle) as loaded:
        yield loaded


@pytest.fixture
def start(captioner, bundle, tmp_path, monkeypatch):
    """`caption_files` in an empty folder, on a model that is loaded once."""
    runner = captioner.runner
    monkeypatch.setattr(captk.Captioner, "load", lambda *arguments: captk.Captioner(runner))
    monkeypatch.setattr(captk.Captioner, "close", lambda self: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    return lambda paths, **options: captk.caption_files(paths, bundle, **options)


@pytest.fixture
def run(start):
    return lambda paths, **options: start(paths, **options).run()
