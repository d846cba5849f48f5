"""Finding caption files, photos and splits in a folder."""

import json
from collections import Counter
from pathlib import Path

import pytest

from captk.data import Dataset, Example, read_dataset
from captk.photos.ledger import SIDECAR_LEDGER, Entry, Ledger, digest
from captk_engines.errors import CaptkError, UsageError


@pytest.fixture
def lay_out(tmp_path):
    def make(files, photos=""):
        for name, text in {**files, **dict.fromkeys(photos.split(), "")}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path

    return make


def table(*names):
    return "image,caption\n" + "".join(f"{name},A view of {name} here\n" for name in names)


def coco(*numbers):
    images = [{"id": n, "file_name": f"{n:012}.jpg"} for n in numbers]
    return json.dumps({"images": images, "annotations": [{"image_id": n, "caption": "A dog"} for n in numbers]})


def splits(path, root, images=None):
    return {e.photo.relative_to(root).as_posix(): e.split for e in read_dataset(path, images).examples}


def test_coco_as_it_unpacks(lay_out):
    train, val = "train2017/000000000001.jpg", "val2017/000000000002.jpg"
    files = {"captions_train2017.json": coco(1), "captions_val2017.json": coco(2), "instances_val2017.json": "unread"}
    root = lay_out({f"annotations/{name}": text for name, text in files.items()}, f"{train} {val}")
    assert splits(root, root) == splits(root / "annotations", root) == {train: "train", val: "val"}
    assert splits(root / "annotations/captions_val2017.json", root) == {val: None}


def test_flickr8k_as_it_unpacks(lay_out):
    tokens = "".join(f"{name}#0\tDogs are running .\n" for name in ("a.jpg", "b.jpg", "c.jpg", "d.jpg.1"))
    files = {
        "Flickr8k.token.txt": tokens,
        "Flickr8k.lemma.token.txt": tokens.replace("Dogs are", "Dog be"),
        "Flickr_8k.trainImages.txt": "a.jpg\n",
        "Flickr_8k.devImages.txt": "b.jpg\n",
        "Flickr_8k.testImages.txt": "c.jpg\n",
    }
    expected = {"a.jpg": "train", "b.jpg": "val", "c.jpg": "test", "d.jpg.1": None}
    expected = {f"Flicker8k_Dataset/{name}": split for name, split in expected.items()}
    root = lay_out({f"Flickr8k_text/{name}": text for name, text in files.items()}, " ".join(list(expected)[:3]))
    assert splits(root, root) == splits(root / "Flickr8k_text/Flickr8k.token.txt", root) == expected


def test_flickr30k_with_its_nested_copy_of_the_photos(lay_out):
    folder = "flickr30k_images"
    root = lay_out(
        {f"{folder}/results.csv": table("1.jpg")}, f"{folder}/{folder}/1.jpg {folder}/{folder}/{folder}/1.jpg"
    )
    assert splits(root, root) == {f"{folder}/{folder}/1.jpg": None}


def test_karpathy_restval_is_train(lay_out):
    rows = [("train2014", "a.jpg", "train"), ("val2014", "b.jpg", "restval"), ("val2014", "c.jpg", "test")]
    images = [{"filepath": f, "filename": n, "split": s, "sentences": [{"raw": "A dog"}]} for f, n, s in rows]
    root = lay_out({"k/dataset_coco.json": json.dumps({"images": images})}, " ".join(f"p/{f}/{n}" for f, n, _ in rows))
    expected = {"p/train2014/a.jpg": "train", "p/val2014/b.jpg": "train", "p/val2014/c.jpg": "test"}
    assert splits(root / "k/dataset_coco.json", root, root / "p") == expected


def test_hugging_face_folders(lay_out):
    row = json.dumps({"file_name": "1.png", "text": "A dog"})
    root = lay_out({"train/metadata.jsonl": row, "validation/metadata.jsonl": row}, "train/1.png validation/1.png")
    assert splits(root, root) == {"train/1.png": "train", "validation/1.png": "val"}
    lay_out({"train/more/metadata.jsonl": row}, "train/more/1.png")
    assert splits(root, root)["train/more/1.png"] == "train"


def test_text_files_beside_photos(lay_out, caplog):
    root = lay_out({"a.txt": "One\n\nTwo\n", "in/b.PNG.txt": "Three", "notes.txt": "x"}, "a.jpg in/b.PNG c.jpg")
    assert {e.id: e.captions for e in read_dataset(root).examples} == {"a.jpg": ("One", "Two"), "in/b.PNG": ("Three",)}
    assert "no caption (1): c.jpg" in caplog.text


def captions(path, root):
    return {e.photo.relative_to(root).as_posix(): e.captions for e in read_dataset(path).examples}


def test_each_photo_gets_its_own_text_file(lay_out):
    files = {"a.caption": "A cat", "a.txt": "", "b.txt": "A dog", "b.png.txt": "A cow", "c.txt": "0 0.5 0.5 0.1 0.1"}
    root = lay_out(files | {"#recycle/d.txt": "Deleted"}, "a.jpg b.jpg b.png c.jpg #recycle/d.jpg")
    assert captions(root, root) == {"a.jpg": ("A cat",), "b.jpg": ("A dog",), "b.png": ("A cow",)}


@pytest.mark.parametrize(
    "files",
    [
        {"captions.csv": table("a.jpg"), "a.txt": "A dog"},
        {"test.csv": table("a.jpg"), "a.txt": "A dog"},
        {"test.csv": table("a.jpg"), "out.csv": "path,caption,score\na.jpg,a dog,-1"},
        {"metadata.csv": table("a.jpg"), "metadata.jsonl": '{"file_name": "a.jpg", "text": "A dog"}'},
        {"metadata.csv": table("a.jpg"), "in/metadata.csv": "image,text\n../a.jpg,A dog"},
        {"one.csv": table("a.jpg"), "two.csv": table("b.jpg")},
        {"train.csv": table("a.jpg"), "all.csv": table("a.jpg", "b.jpg")},
        {"a.caption": "A cat", "a.txt": "A dog"},
        {"a.jpg.txt": "A cat", "a.txt": "A dog"},
    ],
)
def test_two_sources_that_differ_are_an_error(lay_out, files):
    with pytest.raises(CaptkError, match="differ"):
        read_dataset(lay_out(files, "a.jpg"))


def test_sources_that_agree_are_read_once(lay_out):
    files = {"all.csv": table("a.jpg", "b.jpg"), "test.csv": table("b.jpg"), "a.txt": "A view of a.jpg here"}
    root = lay_out(files, "a.jpg b.jpg")
    assert [(e.split, len(e.captions)) for e in read_dataset(root).examples] == [("test", 1), (None, 1)]


def test_captks_own_captions_are_trained_on_but_never_scored_against(lay_out):
    root = lay_out({"a.txt": "a dog\n", "b.txt": "a cat, mended"}, "a.jpg b.jpg")
    for name, text in {"a": "a dog", "b": "a cat"}.items():
        Ledger(root / SIDECAR_LEDGER).add(Entry(f"{name}.txt", f"{name}.jpg", None, "", digest(text)))
    assert [example.id for example in read_dataset(root).for_evaluation()] == ["b.jpg"]
    assert all(read_dataset(root).for_training(0))
    lay_out({"b.txt": "a cat"})
    with pytest.raises(CaptkError, match="captk wrote"):
        read_dataset(root).for_evaluation()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,filepath", "1.jpg,{}/1.jpg"),
        ("filename,filepath", "1.jpg,{}"),
        ("folder,filename", "{},1.jpg"),
        ("Sub Folder,image", "{0},{0}/1.jpg"),
        ("dir,path", "{}/,1"),
        ("image_name,Full Path", "1,D:\\me\\{}\\1.JPG"),
    ],
)
@pytest.mark.parametrize("under", ["", "images/"])
def test_namesakes_in_two_folders_stay_two_photos(lay_out, header, row, under):
    text = f"{header},caption\n" + "".join(f"{row.format(kind)},Two {kind}\n" for kind in ("dogs", "cats"))
    root = lay_out({"all.csv": text}, f"{under}dogs/1.jpg {under}cats/1.jpg")
    assert captions(root, root) == {f"{under}{kind}/1.jpg": (f"Two {kind}",) for kind in ("dogs", "cats")}


def test_namesakes_with_no_folder_given_are_not_settled_by_a_vote(lay_out):
    root = lay_out({"all.csv": table("1.jpg", "2.jpg", "3.jpg")}, "dogs/1.jpg dogs/2.jpg dogs/3.jpg cats/1.jpg")
    with pytest.raises(CaptkError, match=r"dogs or .*cats"):
        read_dataset(root)


@pytest.mark.parametrize("names", [("dogs/1.jpg", "cats/1.jpg"), ("dogs/1.jpg", "cats/2.jpg")])
def test_a_lost_folder_is_not_replaced_by_its_neighbour(lay_out, names):
    root = lay_out({"all.csv": table(*names)}, "dogs/1.jpg dogs/2.jpg")
    assert tuple(captions(root, root)) == names


def test_split_lists_tell_namesakes_apart(lay_out):
    files = {"all.csv": table("dogs/1.jpg", "cats/1.jpg"), "train.txt": "dogs/1.jpg", "test.txt": "cats/1.jpg"}
    root = lay_out(files, "dogs/1.jpg cats/1.jpg")
    assert splits(root, root) == {"dogs/1.jpg": "train", "cats/1.jpg": "test"}


def test_a_missing_photo_is_not_replaced_by_its_namesake_in_another_split(lay_out):
    names = [f"{n}.jpg" for n in range(4)]
    photos = [f"train/{name}" for name in names] + [f"val/{name}" for name in names[:3]]
    root = lay_out({"val.csv": table(*names)}, " ".join(photos))
    assert list(splits(root / "val.csv", root)) == [f"val/{name}" for name in names]


def test_photos_spread_over_many_folders_are_found(lay_out):
    photos = [f"images/kind{n}/{n}.jpg" for n in range(150)]
    root = lay_out({"all.csv": table(*(Path(photo).name for photo in photos))}, " ".join(photos))
    assert list(splits(root, root)) == photos


def test_ambiguities_are_named(lay_out):
    root = lay_out({"en.csv": table("1.jpg"), "fr.csv": "image,caption\n1.jpg,Un chien"}, "big/1.jpg small/1.jpg")
    with pytest.raises(CaptkError, match=r"en\.csv, fr\.csv"):
        read_dataset(root, root / "big")
    with pytest.raises(CaptkError, match=r"big or .*small.*--images"):
        read_dataset(root / "en.csv")
    assert splits(root / "en.csv", root, root / "small") == {"small/1.jpg": None}


def test_a_photo_in_two_splits_is_never_trained_on(lay_out, caplog):
    root = lay_out({"train.csv": table("a.jpg", "b.jpg"), "test.csv": table("./b.jpg")}, "a.jpg b.jpg")
    assert splits(root, root) == {"a.jpg": "train", "b.jpg": "test"}
    assert "two splits" in caplog.text


def test_only_a_data_set_with_no_photo_at_all_is_refused(lay_out):
    root = lay_out({"all.csv": table("a.jpg", "b.jpg")})
    with pytest.raises(CaptkError, match="--images"):
        read_dataset(root).require_photos()
    lay_out({}, "b.jpg")
    read_dataset(root).require_photos()


def numbered(splits, folder="here"):
    return Dataset(tuple(Example(f"{folder}/{n}", Path(folder, f"{n}.jpg"), ("x",), s) for n, s in enumerate(splits)))


def names(division):
    return [[example.photo.name for example in examples] for examples in division]


@pytest.mark.parametrize(("photos", "held_out"), [(2, 1), (100, 5), (9000, 400)])
def test_share_held_out(photos, held_out):
    train, val = numbered([None] * photos).for_training(0)
    assert (len(val), len(train), len({*train, *val})) == (held_out, photos - held_out, photos)


def test_the_division_depends_on_the_seed_alone():
    here, moved = numbered([None] * 100), Dataset(numbered([None] * 100, "there").examples[::-1])
    assert names(here.for_training(1)) == names(moved.for_training(1))
    assert set(here.for_training(1)[1]) != set(here.for_training(2)[1])


def test_given_splits_are_honoured():
    dataset = numbered(["train", "val", "test", None])
    assert names(dataset.for_training(0)) == [["0.jpg"], ["1.jpg"]]
    assert names([dataset.for_evaluation(None), dataset.for_evaluation("Dev")]) == [["2.jpg"], ["1.jpg"]]
    assert len(dataset.for_evaluation("all")) == len(numbered([None] * 4).for_evaluation(None)) == 4
    assert sorted(names(numbered(["train", "train", "test"]).for_training(0))) == [["0.jpg"], ["1.jpg"]]


def test_splits_that_are_not_there():
    with pytest.raises(CaptkError, match="too few photos"):
        numbered(["test"] * 9).for_training(0)
    with pytest.raises(CaptkError, match=r"no test split \(1 train, 1 val\)"):
        numbered(["train", "val"]).for_evaluation(None)
    with pytest.raises(UsageError, match="tset"):
        numbered([None]).for_evaluation("tset")


def test_the_flickr8k_sample_with_both_layouts(data):
    examples = read_dataset(data / "flickr8k-sample").examples
    assert Counter(example.split for example in examples) == {"train": 40, "val": 10, "test": 10, None: 1}
    assert [example.photo.parent.name for example in examples if not example.photo.exists()] == ["images"]


@pytest.mark.parametrize(
    ("captions", "name", "photo"),
    [("my_captions_v2/all.csv", "1.jpg", "images/1.jpg"), ("all.csv", "train/1.jpg", "test/1.jpg")],
)
def test_another_data_set_or_split_never_stands_in_for_missing_photos(lay_out, captions, name, photo):
    root = lay_out({captions: table(name)}, photo)
    with pytest.raises(CaptkError, match="none of the photos"):
        read_dataset(root / captions).require_photos()


def test_a_sidecar_stays_with_the_photo_that_it_was_written_for(lay_out):
    root = lay_out({"a.txt": "a dog, mended"}, "a.png a.jpg")
    Ledger(root / SIDECAR_LEDGER).add(Entry("a.txt", "a.png", None, "", digest("a dog")))
    assert captions(root, root) == {"a.png": ("a dog, mended",)}
    (root / "a.png").unlink()
    assert captions(root, root) == {"a.jpg": ("a dog, mended",)}


@pytest.mark.parametrize("header", ["filename,file", "image,photo", "file,filename"])
def test_a_second_photo_column_tells_namesakes_apart(lay_out, header):
    root = lay_out({"all.csv": f"{header},caption\n1.jpg,1.jpg,A dog\n1.jpg,cats/1.jpg,A cat\n"}, "1.jpg cats/1.jpg")
    assert captions(root, root) == {"1.jpg": ("A dog",), "cats/1.jpg": ("A cat",)}


def test_a_folder_of_another_name_stands_in_only_when_told(lay_out):
    root = lay_out({"all.csv": table("dogs/1.jpg", "dogs/2.jpg")}, "cats/1.jpg cats/2.jpg")
    assert list(splits(root, root)) == ["dogs/1.jpg", "dogs/2.jpg"]
    assert list(splits(root, root, root / "cats")) == ["cats/1.jpg", "cats/2.jpg"]
    (root / "cats").rename(root / "images")
    assert list(splits(root, root)) == ["images/1.jpg", "images/2.jpg"]
