from functools import partial

import numpy as np
import pytest

from captk.deploy.build_engine import build_engine
from captk.models.model import CaptionModel
from captk.selftest.checks import CHECKS
from captk.selftest.report import Report
from captk.selftest.run import selftest
from captk_engines.errors import CaptkError
from tests import shapes


def sections(report):
    return dict(part.split("\n", 1) for part in report.path.read_text(encoding="utf-8").split("\n## ")[1:])


def test_random_weights_are_built_checked_verified_and_timed_on_the_card(card, encoders, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(CaptionModel, "with_random_weights", partial(CaptionModel.with_random_weights, words=200))
    recipe = shapes.tiny_recipe(encoders[:1], decoder="merge")
    report = selftest(recipe=recipe, out=tmp_path / "report.md", runs=1)
    found = sections(report)
    assert report.failures == []
    assert found["Building engines"].count("- built") == 4
    for route in ("tensorrt fp16", "tensorrt int8-gpu", "onnxruntime-cuda fp32", "torch fp16", "eager fp16"):
        assert found[f"Checks on {route}"].count("- passed") == len(CHECKS)
    assert "pass" in found["verify on tensorrt"]
    assert "speed of eager fp32" in found["bench on tensorrt"] and "speed of eager fp16" in found["bench on tensorrt"]


def test_a_wrong_engine_is_reported_and_the_run_goes_on(card, gpu_folder, tmp_path, monkeypatch):
    build_engine(gpu_folder)
    card.trt.distort = lambda result: -result if result.dtype == np.float32 and result.ndim > 2 else result
    monkeypatch.setattr("captk.selftest.run.CHECKS", CHECKS[:1])
    monkeypatch.setattr("captk.selftest.run._bench", lambda *arguments: 1 / 0)
    report = selftest(gpu_folder, out=tmp_path / "report.md")
    found = sections(report)
    assert "FAILED: tensorrt fp16: probe" in found["Checks on tensorrt fp16"]
    assert "FAILED" in found["verify on tensorrt"]
    assert "- passed: probe" in found["Checks on onnxruntime-cuda fp16"]
    assert "ZeroDivisionError" in found["bench on torch"]
    assert found["Result"].strip() == f"{len(report.failures)} failed."


def test_a_report_replaces_only_a_report_and_hides_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    path = tmp_path / "report.md"
    Report(path).write("old")
    Report(path).write(str(tmp_path / "bundle"))
    assert path.read_text().split() == ["#", "captk", "selftest", "~/bundle"]
    path.write_text("my notes")
    with pytest.raises(CaptkError, match="choose another --out"):
        Report(path)
    assert path.read_text() == "my notes"
