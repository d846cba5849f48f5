"""One small data set, saved in every format and as people really save them, always reads the same."""

import json

import pytest

from captk.data import read_dataset
from captk_engines.errors import CaptkError

A1, A2, B = "A dog runs, fast.", '"Rex" in a café', "قِطٌّ أَسْوَدُ"
CSV = f'image,caption\na.jpg,"{A1}"\na.jpg,"""Rex"" in a café"\nb.jpg,{B}\n'
ROWS = [{"file_name": "a.jpg", "text": [A1, A2]}, {"file_name": "b.jpg", "text": B}]
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
    "annotations": [{"id": n, "image_id": i, "caption": c} for n, (i, c) in enumerate([(7, A1), (8, B), ("7", A2)])],
}
FILES = {
    "plain.csv": CSV,
    "bom.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16.txt": CSV.encode("utf-16"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "title.csv": "My photos, 2024\n\n" + CSV.replace("image,caption", "File Name, CAPTION,") + ",,\n",
    "joined.csv": CSV.replace("b.jpg", "image,caption\nb.jpg"),
    "no-header.csv": CSV.partition("\n")[2],
    "unquoted.csv": f"image,caption\na.jpg,{A1}\na.jpg,{A2}\nb.jpg,{B}",
    "semicolon.csv": f"sep=;\ncaption;photo\n{A1};a.jpg\n{A2};a.jpg\n{B};b.jpg",
    "wide.tsv": f"id\timage\tcaption_1\tcaption_2\n1\ta.jpg\t{A1}\t{A2}\n2\tb.jpg\t{B}\t",
    "listed.tsv": f"image\tcaptions\na.jpg\t{[A1, A2]}\nb.jpg\t{json.dumps([B])}",
    "no-extension.tsv": f"image_id\tcaption\na\t{A1}\na\t{A2}\nB\t{B}",
    "other-machine.tsv": f"path\tcaption\nC:\\me\\a.jpg\t{A1}\nC:\\me\\a.jpg\t{A2}\nC:\\me\\B.JPG\t{B}",
    "results_20130124.token": f"a.jpg#0\t{A1}\na.jpg#1\t{A2}\nb.jpg#0 {B}\n",
    "results.csv": f"image_name| comment_number| comment\na.jpg| 0| {A1}\na.jpg| 1   {A2}\nb.jpg| 0| {B}\n",
    "coco.json": json.dumps(COCO),
    "rows.json": json.dumps(ROWS),
    "mapping.json": json.dumps({"a.jpg": [A1, A2], "b.jpg": B}),
    "metadata.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "karpathy.json": json.dumps(
        {
            "images": [
                {"filepath": "images", "filename": name, "sentences": [{"raw": c, "tokens": []} for c in captions]}
                for name, captions in [("a.jpg", [A1, A2]), ("b.jpg", [B])]
            ]
        }
    ),
}


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("by_folder", [False, True])
def test_every_format_reads_the_same(tmp_path, name, by_folder):
    (tmp_path / "images").mkdir()
    a, b = (save(tmp_path / "images" / photo, "") for photo in ("a.jpg", "b.jpg"))
    file = save(tmp_path / name, FILES[name])
    examples = read_dataset(tmp_path if by_folder else file).examples
    assert {example.photo: example.captions for example in examples} == {a: (A1, A2), b: (B,)}


def test_an_open_quote_in_a_token_file_does_not_swallow_the_next_row(tmp_path):
    file = save(tmp_path / "t.txt", 'a.jpg#0\t" A dog\nb.jpg#0\tA sign says " stop"\n')
    assert [example.captions for example in read_dataset(file).examples] == [('" A dog',), ('A sign says " stop"',)]


def test_a_quoted_caption_may_span_lines(tmp_path):
    file = save(tmp_path / "t.csv", 'image,caption\na.jpg,"A dog\nruns"\nb.jpg,A cat\n')
    assert [example.captions for example in read_dataset(file).examples] == [("A dog\nruns",), ("A cat",)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "holds no captions"),
        ("a.csv", "image,split\na.jpg,train\n", "header row"),
        ("a.csv", "a.jpg,one caption,or two\n", "header row"),
        ("a.csv", "image,caption,split\na.jpg,A dog, running,train\n", "line 2 has 4 cells"),
        ("a.csv", 'image,caption\na.jpg,"A dog\nb.jpg,A cat\n', "line 2 opens a quote"),
        ("a.csv", "image,caption,split\na.jpg,A dog,fold3\n", "line 2: the split 'fold3'"),
        ("a.csv", "image,caption\n,A dog\n", "line 2 names no photo"),
        ("a.csv", "image,caption\na.jpg,café au lait\n".encode("cp1252"), "line 2.*UTF-8"),
        ("a.jsonl", '{"image": "a.jpg", "caption": "A dog"}\n{"image": ', "line 2.*not valid JSON"),
        ("a.json", '[{"image": "a.jpg", "caption": 3}]', "entry 1.*not text"),
        ("a.json", '{"images": [], "annotations": [{"image_id": 1, "bbox": []}]}', "no captions.*bbox"),
        ("a.json", json.dumps({**COCO, "images": [{"id": 7, "file_name": n} for n in "ab"]}), "its own id"),
        ("a.zip", "PK", "unpack"),
    ],
)
def test_a_file_that_cannot_be_understood_says_why(tmp_path, name, content, message):
    with pytest.raises(CaptkError, match=message):
        read_dataset(save(tmp_path / name, content))
