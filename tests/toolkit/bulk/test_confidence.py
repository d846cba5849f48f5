import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import captk
from captk.cli import build_app
from tests.toolkit.bulk.albums import ALBUM, both_layouts, rows_in


@pytest.fixture
def command(run, bundle, caplog):
    """Returns stdout, and the lines of stderr with the log's."""

    def ran(*arguments):
        caplog.clear()
        with caplog.at_level("INFO", "captk"):
            result = CliRunner().invoke(build_app(), ["caption", *arguments, "--model", str(bundle)])
        assert result.exit_code == 0, result.exception
        return result.stdout, result.stderr.splitlines() + caplog.messages

    return ran


def test_a_model_without_confidence_gives_null_and_refuses_a_minimum(run, command):
    printed, notes = command("album", "--json", "--out", "out.csv")
    assert [json.loads(line)["confidence"] for line in printed.splitlines()] == [None] * 3
    assert [row["confidence"] for row in rows_in("out.csv")] == [""] * 3
    assert notes == ["3 captioned, 0 failed"]
    with pytest.raises(captk.UsageError, match="gives no confidence"):
        run(min_confidence=0.5)


def test_a_named_photo_gets_a_line_of_doubt_and_a_folder_a_count(command, texts, confident):
    assert command("album/a.png") == (f"{texts[0]}\n", [])
    assert command("album/b.png") == (f"{texts[1]}\n", ["captk: unsure of album/b.png (confidence 0.45)"])
    assert command("album")[1] == ["3 captioned (2 unsure), 0 failed"]
    assert command(*ALBUM * 4)[1] == ["12 captioned (8 unsure), 0 failed"]


@both_layouts
def test_a_doubtful_row_has_its_confidence_and_no_error(command, texts, confident, out):
    notes = command("album", "--out", out, "--min-confidence", "0.3", "--n-best", "2")[1]
    assert notes == ["2 captioned (1 unsure), 1 too unsure to caption, 0 failed"]
    rows = rows_in(out)
    assert [(row["caption"], float(row["confidence"])) for row in rows] == [
        (texts[0], 0.9),
        (texts[1], 0.45),
        ("", 0.2),
    ]
    assert not any(rows[2].get(name) for name in ("error", "alternatives", "alternative_1"))


def test_a_row_cut_inside_its_confidence_is_made_again(run, confident):
    run(out="out.csv")
    whole = Path("out.csv").read_bytes()
    for lost in range(1, 10):
        Path("out.csv").write_bytes(whole[:-lost])
        run(out="out.csv")
        assert [row["confidence"] for row in rows_in("out.csv")] == ["0.9000", "0.4500", "0.2000"]


def test_a_checkpoint_without_names_is_refused_before_its_export(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTK_CACHE", str(tmp_path / "cache"))
    with pytest.raises(captk.UsageError, match="gives no confidence"):
        captk.caption_files("album", checkpoint, min_confidence=0.5)
    assert not list(tmp_path.rglob("*.onnx"))
