import re
from functools import partial

import numpy as np
import pytest

from captk.deploy.build_engine import build_engine
from captk.models.devices import cuda_device
from captk.models.model import CaptionModel
from captk.selftest.checks import CHECKS
from captk.selftest.pytorch_checks import encoder_families
from captk.selftest.report import Report
from captk.selftest.run import _test_pytorch, selftest
from captk.training.device import training_device
from captk_engines.errors import CaptkError
from tests import shapes


def sections(report):
    return dict(part.split("\n", 1) for part in report.path.read_text(encoding="utf-8").split("\n## ")[1:])


@pytest.mark.slow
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
    assert "speed of eager fp32" in found["bench"] and "speed of eager fp16" in found["bench"]
    assert "auto takes tensorrt fp16" in found["What auto takes"]
    assert list(report.skipped) == ["verify on torch"]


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
    assert "ZeroDivisionError" in found["bench"]
    assert found["Result"].split("\n")[1] == f"{len(report.failures)} failed."


@pytest.fixture
def checks_only(monkeypatch):
    monkeypatch.setattr("captk.selftest.run.CHECKS", CHECKS[:1])
    for stage in ("_verify", "_bench", "_compare_with_aims"):
        monkeypatch.setattr(f"captk.selftest.run.{stage}", lambda *arguments: None)


def test_an_installed_route_that_cannot_run_is_a_failure(card, gpu_folder, tmp_path, monkeypatch, checks_only):
    build_engine(gpu_folder)
    monkeypatch.setattr("tests.engines.simulation.tensorrt.Runtime.deserialize_cuda_engine", lambda *given: None)
    monkeypatch.setattr(card.ort, "InferenceSession", lambda *given, **options: 1 / 0)
    report = selftest(gpu_folder, out=tmp_path / "report.md")
    failed = [failure.partition(":")[0] for failure in report.failures]
    assert failed == ["tensorrt fp16", "onnxruntime-cuda fp16", "onnxruntime-cuda fp32"]
    assert list(report.skipped) == ["tensorrt int8-gpu"]
    assert "passed" not in sections(report)["Result"]


@pytest.mark.parametrize("card", [None], indirect=True)
def test_what_is_not_installed_is_named_as_is_a_baseline_on_the_cpu(
    card, gpu_folder, tmp_path, monkeypatch, checks_only
):
    monkeypatch.setattr("torch.version.cuda", None)
    monkeypatch.setattr("captk.pytorch_backends.placement.cuda_device", cuda_device)
    report = selftest(gpu_folder, out=tmp_path / "report.md")
    assert report.failures == []
    assert {"tensorrt fp16", "torch fp16", "the baseline on the GPU"} <= report.skipped.keys()
    assert "All that ran passed" in sections(report)["Result"]


def test_training_names_the_command_that_lets_it_use_the_gpu(card, monkeypatch, caplog):
    monkeypatch.setattr("torch.version.cuda", None)
    monkeypatch.setattr("captk.training.device.cuda_device", cuda_device)
    assert training_device.__wrapped__().type == "cpu"
    assert re.search(r"training on the CPU: .* pip install torch==[\d.]+\+cu130 torchvision==", caplog.text)


@pytest.mark.slow
def test_the_checks_of_encoders_and_training_hold_on_the_cpu(card, tmp_path):
    report = Report(tmp_path / "report.md")
    _test_pytorch(report)
    assert (report.failures, report.skipped) == ([], {})
    assert report.path.read_text().count("- passed") == len(encoder_families()) + 1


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
