"""Labels from tables, as spreadsheets and scripts save them."""

import json
import zipfile

import numpy as np
import pytest
from helpers import encode, fail, npy, succeed, write_files

from dnnlib.errors import InputError
from stylegan.data._tables import from_table
from training.dataset import ImageFolderDataset

NAMES = ["a.png", "b.png", "sub/c.png", "sub/d.png"]
CLEAN = "file,sex,age\na.png,f,20.5\nb.png,m,30\nsub/c.png,f,40\nsub/d.png,m,49.5\n"
AGES = np.array([20.5, 30, 40, 49.5])
VECTORS = np.column_stack([[1, 0, 1, 0], [0, 1, 0, 1], (AGES - AGES.mean()) / AGES.std()])
EUROPEAN = CLEAN.replace(",", ";").replace(".5", ",5")
ROWS = [dict(zip(("file_name", "sex", "age"), row, strict=True)) for row in zip(NAMES, "fmfm", AGES, strict=True)]


def read(table, where="t.csv", names=NAMES, **options):
    return from_table(table.encode() if isinstance(table, str) else table, names, where, **options)


def pictures(path, names=NAMES, **files):
    noise = np.random.RandomState(0).randint(0, 256, (len(names), 8, 8, 3), np.uint8)
    tables = {name.replace("_", "."): text.encode() for name, text in files.items()}
    return write_files(path, dict(zip(names, map(encode, noise), strict=True)) | tables)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        EUROPEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace("20.5", '"20,5"').replace("49.5", '"49,5"'),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + EUROPEAN,
        "Patients, 2026\n\n" + CLEAN,
        "Patients;;\n;;\n" + EUROPEAN.replace("\nb.png", "\n;;\nb.png") + ";;\n",
        CLEAN.replace(",", " , ").replace("\n", " \n"),
        CLEAN.replace("a.png", "A.PNG").replace("sub/c.png,f", "Sub/C.png,F"),
        CLEAN.replace("sub/", "C:\\data\\photos\\sub\\"),
        CLEAN.replace("sub/", "").replace(".png", ""),
        CLEAN.replace("\n", ",,\n"),
        "".join(f"{number - 1 if number else ''},{line}\n" for number, line in enumerate(CLEAN.split())),
        "".join(sorted(CLEAN.splitlines(True), key=lambda line: (line[0] != "f", line[-3]))) + "gone.png,f,90\n",
        CLEAN.removeprefix("file"),
        CLEAN.replace(".png", "").replace("file,sex,age", "subject,sex,age\ngone,f,90"),
        CLEAN.replace(".png", "").replace("file,sex,age", "subject,sex,age\ngone,x,90"),
    ],
    ids=range(19),
)
def test_a_table_as_people_save_it_gives_the_clean_result(table):
    labels = read(table)
    np.testing.assert_allclose(labels.values, VECTORS, rtol=1e-6)
    assert labels.attributes == [
        {"name": "sex", "classes": ["f", "m"]},
        {"name": "age", "mean": 35, "std": pytest.approx(AGES.std()), "min": 20.5, "max": 49.5},
    ]


def test_json_lines():
    np.testing.assert_allclose(read("\n".join(map(json.dumps, ROWS)), "metadata.jsonl").values, VECTORS, rtol=1e-6)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace("30", ""), "line 3 has no age for b.png"),
        (CLEAN.replace("b.png,m", "b.png,NA"), "line 3 has no sex for b.png.* If 'NA' is a class"),
        (CLEAN.replace("30", "3o"), "'3o' on line 3 is not a number"),
        (CLEAN.replace("20.5", "20,5"), "Line 2 of t.csv has more cells than the header"),
        (EUROPEAN.replace("49,5", "49.5"), "has another decimal mark"),
        (EUROPEAN.replace("20,5", "1.250").replace("49,5", "49"), "'1.250' on line 2 could be 1.25 or 1250"),
        (CLEAN + "a.png,m,20.5\n", "labels a.png twice, differently, on lines 2 and 6"),
        (CLEAN.replace("b.png", "bb.png"), "no label for b.png. It has bb.png"),
        (CLEAN.replace("age", "Sex"), "two columns called"),
        ("sex,age\nf,20\n", "No column of t.csv names the images"),
        (b"PK\3\4", "Save it as CSV"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(table, message):
    with pytest.raises(InputError, match=message):
        read(table)


def test_a_counter_of_rows_is_not_taken_for_the_numbers_of_the_pictures():
    names, rows = [f"{number}.png" for number in range(4)], "0,2,dog\n1,3,dog\n2,0,cat\n3,1,cat\n"
    for header in (",image_id,label\n", "id,photo,label\n", "row,File name,label\n"):
        assert read(header + rows, names=names, columns=["label"]).values.tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match=r"no label for 1\.png"):
        read(",image_id,label\n" + rows.replace("3,1,", "3,9,"), names=names)
    with pytest.raises(InputError, match=r"could each name the images, and they differ on line 2"):
        read("id,subject,label\n" + rows, names=names)


def test_a_picture_may_have_the_name_of_its_heading():
    table = CLEAN.replace("file", "image").replace("a.png", "image.png")
    for written in (table, table.replace(".png", "")):
        np.testing.assert_allclose(read(written, names=["image.png", *NAMES[1:]]).values, VECTORS, rtol=1e-6)


def test_columns_and_their_kinds_can_be_chosen():
    table = "image,id,grade,caption\n" + "".join(f"{n},{7 * i},{10 - 4 * i},photo {n}\n" for i, n in enumerate(NAMES))
    guessed = read(table)
    assert [attribute["name"] for attribute in guessed.attributes] == ["grade"]
    assert (
        guessed.values[:, 1].tolist() == [1] * 4
    )  # Otherwise the normalised embedding would keep only the number's sign.
    assert "id (an identifier, by its heading), caption (text that seldom repeats)" in guessed.notes[0]
    chosen = read(table, columns=["Grade:class"])
    assert (chosen.class_names, chosen.values.tolist()) == (["-2", "2", "6", "10"], [3, 2, 1, 0])
    with pytest.raises(InputError, match="Choose from id, grade, caption"):
        read(table, columns=["colour"])


def test_the_attributes_of_a_model_keep_their_meaning():
    before = read(CLEAN)
    assert np.array_equal(read(CLEAN, names=NAMES[1::2], attributes=before.attributes).values, before.values[1::2])
    with pytest.raises(InputError, match="sex now has x, but the model only knows f, m"):
        read(CLEAN.replace("b.png,m", "b.png,x"), attributes=before.attributes)


@pytest.mark.parametrize("name", ["photos", "photos.zip"])
def test_a_table_beside_the_pictures_is_found_and_survives_the_dataset_tool(name, tmp_path):
    source = pictures(tmp_path / name, metadata_csv=EUROPEAN)
    assert "sex (f, m), age (from 20.5 to 49.5)" in succeed(
        "dataset", f"--source={source}", f"--dest={tmp_path}/set.zip"
    )
    original, prepared = (ImageFolderDataset(path, use_labels=True) for path in (source, tmp_path / "set.zip"))
    np.testing.assert_allclose([label for _, label in prepared], VECTORS, rtol=1e-6)
    assert prepared.label_attributes == original.label_attributes


def test_captions_leave_the_folders_as_classes_and_other_tables_are_named(tmp_path):
    names = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in (1, 2)]
    path = pictures(tmp_path / "a", names, metadata_csv="file_name,text\n" + "".join(f"{n},a {n}!\n" for n in names))
    assert ImageFolderDataset(path, use_labels=True).class_names == ["cat", "dog"]
    assert "metadata.csv is ignored" in succeed("info", path)
    path = pictures(tmp_path / "b", patients_csv=CLEAN)
    assert "a table such as patients.csv" in fail("train", f"--data={path}", "--cond=1", "--dry-run")
    output = succeed("train", f"--data={path}", "--labels=patients.csv", "--metrics=none", "--dry-run")
    assert '"use_labels": true' in output
    assert "sex (f, m), age (from 20.5 to 49.5)" in output


@pytest.mark.parametrize("table", ["file,kind\na.npy,oak\nb.npy,elm\n", "0,oak\n1,oak\n2,elm\n3,elm\n4,elm\n"])
def test_a_table_names_the_files_of_stacks_or_the_places_in_them(table, tmp_path):
    stacks = {"a.npy": npy(np.zeros((2, 8, 8, 1), np.uint8)), "b.npy": npy(np.ones((3, 8, 8, 1), np.uint8))}
    dataset = ImageFolderDataset(write_files(tmp_path / "a", stacks | {"labels.csv": table.encode()}), use_labels=True)
    assert [dataset.class_names[label.argmax()] for _, label in dataset] == ["oak"] * 2 + ["elm"] * 3


def classes(tmp_path, names, **options):
    dataset = ImageFolderDataset(pictures(tmp_path / "a", names), use_labels=True, **options)
    return {dataset.name_of(i): int(dataset[i][1].argmax()) for i in range(len(dataset))}, dataset.class_names


def test_splits_are_no_classes_unless_the_user_or_an_older_run_says_so(tmp_path):
    names = ["train/cat/1.png", "train/dog/1.png", "val/dog/1.png"]
    assert classes(tmp_path, names) == (dict(zip(names, [0, 1, 1], strict=True)), ["cat", "dog"])
    for options in ({"labels": "folders"}, {"label_rules": 1}):
        assert classes(tmp_path, names, **options)[1] == ["train", "val"]


def test_numbered_folders_keep_their_numbers(tmp_path):
    names = [f"{number}/a.png" for number in range(12)]
    assert classes(tmp_path, names)[0] == {name: number for number, name in enumerate(names)}
    assert classes(tmp_path, names, label_rules=1)[0]["10/a.png"] == 2


def test_shards_are_no_classes(tmp_path):
    path = pictures(
        tmp_path / "a", [f"{1000 * shard:05d}/{1000 * shard + i:05d}.png" for shard in (0, 1) for i in (0, 1)]
    )
    assert "look like shards, not classes" in fail("train", f"--data={path}", "--cond=1", "--dry-run")
    succeed("dataset", f"--source={path}", f"--dest={tmp_path}/set.zip")
    assert json.loads(zipfile.Path(tmp_path / "set.zip", "dataset.json").read_text()) == {"labels": None}


def test_class_names_number_named_labels(tmp_path):
    record = {"labels": list(zip(NAMES, ["cat", "dog"] * 2, strict=True)), "class_names": ["dog", "cat"]}
    dataset = ImageFolderDataset(pictures(tmp_path / "a", dataset_json=json.dumps(record)), use_labels=True)
    assert (dataset.class_names, dataset[0][1].tolist()) == (["dog", "cat"], [0, 1])


@pytest.mark.parametrize(
    ("values", "warning"),
    [
        (["oak"] * 10 + ["elm"] * 10, None),
        (["tulip"] * 19 + ["tluip"], "spelt in two ways: 'tulip' and 'tluip'"),
        (["rose"] * 10 + ["roses"] * 10, "spelt in two ways"),
        ([f"{20.5 + number}" for number in range(19)] + ["999"], "but also 999"),
    ],
)
def test_probable_mistakes_earn_a_warning(values, warning, tmp_path):
    names = [f"p{number}.png" for number in range(20)]
    table = "file,label\n" + "".join(f"{name},{value}\n" for name, value in zip(names, values, strict=True))
    output = succeed("info", pictures(tmp_path / "a", names, labels_csv=table))
    assert warning in output if warning else "Warning" not in output
