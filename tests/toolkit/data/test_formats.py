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
PAIRS = [("a.jpg", A1), ("a.jpg", A2), ("b.jpg", B)]


def chat(*answers):
    turns = [({"from": "human", "value": "<image>\nWell?"}, {"from": "gpt", "value": answer}) for answer in answers]
    return [turn for pair in turns for turn in pair]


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
    "unnamed.csv": f"image,caption,\na.jpg,{A1}\na.jpg,{A2},0.9\nb.jpg,{B},checked\n",
    "comment.tsv": f"image\tcomment\tDescription\na.jpg\tblurred\t{A1}\na.jpg\t\t{A2}\nb.jpg\tredo\t{B}",
    "empty-cells.csv": CSV + "".join(f"b.jpg,{cell}\n" for cell in ("nan", "#N/A", "#DIV/0!", "NULL", "None", "<NA>")),
    "nan.json": json.dumps([*ROWS, {"file_name": "b.jpg", "text": float("nan")}]),
    "repeated-photo.json": f'{{"a.jpg": "{A1}", "b.jpg": "{B}", "a.jpg": {json.dumps([A2])}}}',
    "repeated-key.jsonl": f'{{"image": "a.jpg", "text": "{A1}", "text": {json.dumps(A2)}}}\n{json.dumps(ROWS[1])}',
    "prompt.json": json.dumps([{"file_name": name, "prompt": text} for name, text in PAIRS]),
    "vizwiz.json": json.dumps(
        COCO
        | {
            "annotations": [
                *(row | {"is_rejected": False, "is_precanned": False} for row in COCO["annotations"]),
                {"image_id": 7, "caption": "spam", "is_rejected": True, "is_precanned": False},
                {"image_id": 8, "caption": "Too poor to tell.", "is_rejected": False, "is_precanned": True},
            ]
        }
    ),
    "textcaps.json": json.dumps(
        {
            "dataset_name": "textcaps",
            "data": [
                {"image_id": name[0], "image_path": f"val/{name}", "caption_str": text}
                | {"reference_strs": [other for photo, other in PAIRS if photo == name]}
                for name, text in PAIRS
            ],
        }
    ),
    "llava.json": json.dumps(
        [{"id": n, "image": name, "conversations": chat(text)} for n, (name, text) in enumerate(PAIRS)]
        + [{"id": 9, "image": "b.jpg", "conversations": chat("It is black.", "No.")}]
    ),
    "messages.json": json.dumps(
        [
            {
                "images": [name],
                "messages": [
                    {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Describe it."}]},
                    {"role": "assistant", "content": [{"type": "text", "text": text}]},
                ],
            }
            for name, text in PAIRS
        ]
    ),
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


def test_sentences_without_spaces_are_not_single_words(tmp_path):
    file = save(tmp_path / "t.json", json.dumps({"a.jpg": ["猫在床上", "一只猫"]}))
    assert read_dataset(file).examples[0].captions == ("猫在床上", "一只猫")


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
        ("a.csv", "image,caption\na.jpg,A dog,0.9\n", "line 2 has 3 cells"),
        ("a.csv", "image, caption\na.jpg, A dog, checked\n", "line 2 has 3 cells"),
        ("a.tsv", "image\tcaption\na.jpg\tA dog\t checked\n", "line 2 has 3 cells"),
        ("a.csv", "image,text,description\na.jpg,STOP,A red sign\n", "text and description could each"),
        ("a.csv", "image,prompt,response\na.jpg,What is it?,A dog\n", "header row"),
        ("a.csv", "filename,path,caption\nphoto.jpg,in/7.jpg,A dog\n", "names both"),
        ("a.csv", "image,caption\na.jpg,\"['a', 'dog']\"\n", "line 2.*single words"),
        ("a.json", '[{"image": "a.jpg", "caption": [["一只", "猫"]]}]', "entry 1.*single words"),
        ("a.json", '[{"image": "a.jpg", "image": "b.jpg", "caption": "A dog"}]', "'image' two values"),
        ("a.json", json.dumps([{"image": "a.jpg", "conversations": chat("Red.", "No.")}]), "holds no captions"),
        ("a.zip", "PK", "unpack"),
    ],
)
def test_a_file_that_cannot_be_understood_says_why(tmp_path, name, content, message):
    with pytest.raises(CaptkError, match=message):
        read_dataset(save(tmp_path / name, content))
