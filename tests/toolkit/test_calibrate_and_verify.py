import json
import os
import platform
import shutil

import pytest
from msgspec.structs import replace

import captk
from captk_calibration.record import read_calibration
from captk_calibration.variants import add_int8_cpu, stored_calibration
from captk_engines.bundle import Bundle, editing


@pytest.fixture(scope="module")
def calibrated(checkpoint, dataset, tmp_path_factory):
    """A checkpoint that was calibrated, and then exported with no photos."""
    folder = shutil.copytree(checkpoint, tmp_path_factory.mktemp("calibrated") / "model")
    verification = captk.calibrate(dataset, folder)
    assert verification.passed
    assert {"int8-cpu", "int8-gpu", "fp16"} <= {row.variant for row in verification.comparisons}
    return folder, captk.export(folder, folder.with_name("bundle")).folder


def test_an_export_gets_int8_and_its_verdict_from_the_checkpoint(calibrated, photos):
    checkpoint, bundle = calibrated
    kept = read_calibration(checkpoint / "calibration.json").checks["int8-cpu"]
    assert Bundle.open(bundle).manifest.variant("int8-cpu").checks == kept
    captioner = captk.Captioner.load(bundle)
    assert captioner.precision == "int8"
    for photo, caption in zip(photos[::5], captioner.caption_many(photos[::5]), strict=True):
        assert set(photo.stem.split("-")[:2]) <= set(caption.text.split())


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="AVX2 is x86's")
def test_without_avx512_auto_avoids_bf16_and_openvinos_slow_int8(calibrated, photos, cli):
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "CUDA_VISIBLE_DEVICES": ""}
    for options, route in [
        ("", "onnxruntime int8"),
        ("--backend openvino", "openvino fp32"),
        ("--precision int8", "openvino int8"),
    ]:
        result = cli("caption", photos[0], "--model", calibrated[1], "--verbose", *options.split(), env=capped)
        assert f"running {route}" in result.stderr
        assert set(photos[0].stem.split("-")[:2]) <= set(result.stdout.split())


def test_a_variant_that_changes_the_captions_fails_the_gate_and_auto_drops_it(calibrated, dataset, cli, tmp_path):
    folder = shutil.copytree(calibrated[1], tmp_path / "bundle")
    with editing(folder) as edit:
        calibration = stored_calibration(edit.bundle)
        clipped = {key: replace(own, unit=own.unit / 200) for key, own in calibration.layers.items()}
        trusted = edit.bundle.manifest.variant("int8-cpu").checks
        add_int8_cpu(edit, replace(calibration, layers=clipped))
        assert not edit.bundle.manifest.variant("int8-cpu").trusted("openvino")  # The old verdict is not carried over.
        edit.put_variant(replace(edit.bundle.manifest.variant("int8-cpu"), checks=trusted))

    result = cli("verify", dataset, "--model", folder, "--precision", "int8", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"]) == (1, False)
    row = next(row for row in report["comparisons"] if row["check"]["backend"] == "openvino")
    assert row["check"]["cider_change"] < -0.1
    assert row["differences"][0]["fp32"] != row["differences"][0]["found"]
    captioner = captk.Captioner.load(folder, backend="openvino")
    assert captioner.precision != "int8"
    assert any("failed its comparison" in reason for reason in captioner.passed_over)


def test_fp32_agrees_on_every_back_end_and_a_bad_photo_is_skipped(bundle_copy, photos, tmp_path):
    (tmp_path / "broken.jpg").write_text("no")
    verification = captk.verify([*photos[:12], tmp_path / "broken.jpg"], bundle_copy, precision="fp32")
    assert verification.photos == 12
    assert {row.check.backend: row.check.equal for row in verification.comparisons}.items() >= {
        "onnxruntime": 1.0,
        "eager": 1.0,
    }.items()


def test_too_few_photos_are_refused(bundle_copy, photos):
    with pytest.raises(captk.CaptkError, match="at least 6"):
        captk.calibrate(photos[:2], bundle_copy)
