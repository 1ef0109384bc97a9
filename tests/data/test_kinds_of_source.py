"""Tables, Parquet, tar and a user's own class give what a folder of the same images gives."""

import io
import json
import shutil
import sqlite3
import tarfile
import zipfile
from contextlib import ExitStack, chdir, closing
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from projects import REPOSITORY, latentry, refusal, set_params, stages
from pyarrow import parquet
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from latentry import fit
from latentry.data import decoding
from latentry.data.fetched import Fetched, write_fetched
from latentry.data.opening import open_images, open_source
from latentry.data.prepared import Prepared
from latentry.data.preprocessing import Preprocessing
from latentry.errors import UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)
CLASSES = ["ant", "bee"]
ROWS = [(f"{n:02}.png", CLASSES[n % 2], "test" if n >= 34 else "train") for n in range(len(IMAGES))]


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


FILES = {name: png(image) for (name, _, _), image in zip(ROWS, IMAGES, strict=True)}


def write(files, folder=Path()):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder)


def fetched(name, **options):
    with ExitStack() as stack:
        write_fetched(source := open_source(str(name), stack, options), Preprocessing((3, 8, 8)), Path("fetched"))
    return Fetched.open(Path("fetched")), source


def placed(name, **options):
    """The label and split of each image, by its digest."""
    found = fetched(name, **options)[0]
    return {row["digest"]: (found.classes[row["label"]], row["split"]) for row in found.rows if not row["status"]}


def as_csv(header="file_name,label,split"):
    return "\n".join([header, *map(",".join, ROWS)])


def as_jsonl():
    return "".join(json.dumps({"file_name": a, "label": b, "split": c, "text": "a caption"}) + "\n" for a, b, c in ROWS)


def as_zip():
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name, content in (FILES | {"metadata.csv": as_csv()}).items():
            archive.writestr(f"set/{name}", content)
    return "a.zip"


def as_parquet():
    about = {"huggingface": json.dumps({"info": {"features": {"label": {"names": CLASSES}}}})}
    Path("set/data").mkdir(parents=True)
    for shard, rows in (("train-0", ROWS[:20]), ("train-1", ROWS[20:34]), ("test-0", ROWS[34:])):
        images = [{"bytes": FILES[name], "path": None} for name, _, _ in rows]
        table = pa.table({"image": images, "label": [CLASSES.index(label) for _, label, _ in rows]}, metadata=about)
        parquet.write_table(table, f"set/data/{shard}.parquet")
    return write({"README.md": "A card"}, Path("set"))


def tar(path, files):
    Path(path).parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def as_shards():
    for split, ending, text in (("train", "cls", "{}\n"), ("test", "json", '{{"label": "{}"}}')):
        files = {}
        for name, label, _ in (row for row in ROWS if row[2] == split):
            files |= {name: FILES[name], name[:-3] + ending: text.format(label).encode(), name[:-3] + "txt": b"words"}
        tar(f"set/{split}-000.tar", files)
    return "set"


TREE = {f"{split}/{label}/{name}": FILES[name] for name, label, split in ROWS}
FORMS = {
    "metadata.jsonl": lambda: write(FILES | {"metadata.jsonl": as_jsonl()}, Path("set")),
    "metadata.csv in a zip": as_zip,
    "JSONL": lambda: write(FILES | {"a.jsonl": as_jsonl()}, Path("set")) + "/a.jsonl",
    "a spreadsheet's CSV": lambda: (
        write(FILES | {"a.csv": "\ufeff" + as_csv("Path,Class,Split").replace(",", ";").replace("\n", "\r\n")})
        + "/a.csv"
    ),
    "Parquet": as_parquet,
    "WebDataset": as_shards,
    "a tar of folders": lambda: tar("a.tar.gz", TREE),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_folders_images_labels_and_splits(form, here):
    expected = placed(write(TREE, Path("folder")))
    assert len(expected) == 40 and {split for _, split in expected.values()} == {0, 1, 2}
    assert placed(FORMS[form]()) == expected


def captions(name, **options):
    return fetched(name, **options)[0].captions()


def test_captions_come_from_every_form(here):
    assert captions(FORMS["metadata.jsonl"]()) == captions(FORMS["JSONL"]()) == ["a caption"] * 40
    assert captions("set", columns={"caption": None}) == []
    shutil.rmtree("set")
    assert captions(as_shards()) == ["words"] * 40
    parquet.write_table(pa.table({"image": [FILES["00.png"]] * 2, "Caption": [["one", "two"], None]}), "a.parquet")
    assert captions("a.parquet") == ["one", ""]
    beside = {"00.txt": "\ufeffun été\r\n", "01.png.txt": "猫".encode("utf-16"), "02.txt": "0 0.5 0.5 0.1 0.2\n"}
    assert captions(write(FILES | beside, Path("beside")) + "/0[0-2].png") == ["un été", "猫", ""]


def test_a_split_has_its_images_captions_and_masks(here):
    rows = "".join(json.dumps({"file_name": f"{c}/{a}", "text": a}) + "\n" for a, _, c in ROWS)
    mask = np.zeros((8, 8), np.uint8)
    mask[2:4, 5:] = 1
    files = {f"{split}/{name}": FILES[name] for name, _, split in ROWS}
    write(files | {"metadata.jsonl": rows, "ground_truth/36_mask.png": png(mask)}, Path("set"))
    latentry("init", ".", "--set", "data.source=set")
    stages("fetch", "validate", "prepare")
    data = Prepared.open(Path("data/prepared"))
    for split in map(data.split, ("train", "validation", "test")):
        numbers = [int(caption[:2]) for caption in split["captions"]]
        assert np.array_equal(split["images"], IMAGES[numbers].transpose(0, 3, 1, 2))
    assert np.array_equal(split["masks"], [255 * mask * (number == 36) for number in numbers])
    assert "masks" not in data.split("train")


def grouped(groups, splits=None):
    rows = [f"{row[0]},{group},{split}" for row, group, split in zip(ROWS, groups, splits or [""] * 40, strict=False)]
    found = fetched(write(FILES | {"a.csv": "\n".join(["path,Patient,split", *rows])}) + "/a.csv")[0]
    return set(zip(groups, found.rows["split"].tolist(), strict=True))


@pytest.mark.parametrize("count", [3, 4, 5, 8, 20])
def test_a_group_stays_in_one_split_and_no_split_is_empty(count, here):
    found = grouped([f"p{number % count}" for number in range(40)])
    assert len(found) == count and {split for _, split in found} == {0, 1, 2}


def test_new_groups_move_no_other(here):
    assert grouped(list(range(30))) < grouped(list(range(40)))


def test_groups_that_cannot_be_kept_apart_are_refused(here):
    with pytest.raises(UserError, match=r"2 groups \(., .\) cannot fill 3 splits"):
        grouped(["a", "b"] * 20)
    with pytest.raises(UserError, match="the group '8' has images in test and train"):
        grouped([number // 4 for number in range(40)], [split for _, _, split in ROWS])


@pytest.mark.parametrize(
    ("source", "exclude", "expected"),
    [
        ("set/*/ant/*.png", (), [name for name, label, _ in ROWS if label == "ant"]),
        ("set/**/{00..03}.{png,jpg}", (), ["00.png", "02.png", "01.png", "03.png"]),
        ("set/te*", ("ant/",), ["35.png", "37.png", "39.png"]),
        ("set", ("train", "3[4-8].png"), ["39.png"]),
        ("*.tar", ("train", "3[4-8].png"), ["39.png"]),
        ("set/a.csv", ("train", "3[4-8].png"), ["39.png"]),
    ],
)
def test_globs_and_exclude(source, exclude, expected, here):
    write(TREE | {"a.csv": "\n".join(["path", *TREE])}, Path("set"))
    tar("a.tar", TREE)
    found, source = fetched(source, exclude=(*exclude, "drafts"))
    assert sorted(Path(path).name for path in found.paths()) == sorted(expected)
    assert source.notes[-1] == "Warning: 'drafts' in data.exclude matches no file."
    assert sum("data.exclude" in note for note in source.notes) == 1


@pytest.mark.parametrize("store", ["", "file://"])
def test_a_gap_in_a_range_of_shards_is_refused(store, here):
    for number in (0, 2):
        tar(f"shard-{number}.tar", dict(list(FILES.items())[number::4]))
    with pytest.raises(UserError, match=r"names 3 files, and lacks 1, such as shard-1\.tar"):
        fetched(f"{store}{here}/shard-{{0..2}}.tar")
    assert len(fetched(f"{store}{here}/shard-{{0..2}}.tar", exclude=("shard-1.tar",))[0].rows) == 20


@pytest.mark.parametrize("source", ["set", "set/metadata.csv"])
def test_headers_as_people_type_them_are_found_and_the_others_are_named(source, here):
    rows = [f"{name},{label},{number // 4}" for number, (name, label, _) in enumerate(ROWS)]
    write(FILES | {"metadata.csv": "\n".join(["File Name,Lable,Patient ID", *rows])}, Path("set"))
    with ExitStack() as stack:
        opened = open_source(source, stack)
        assert [item.group for item in opened.items] == [str(number // 4) for number in range(len(ROWS))]
    assert "Read groups from metadata.csv. Not used: 'Lable'." in opened.notes[-1]


def test_a_command_leaves_out_what_the_project_excludes_from_its_source(here):
    write(TREE, Path("set"))
    latentry("init", "project", "--set", "data.source=set", "--set", "data.exclude=[train]")
    with chdir("project"), ExitStack() as stack:
        assert open_images("../set", stack).count == 6


def test_a_glob_watches_only_its_files(here):
    write(FILES)
    latentry("init", ".", "--set", "data.source=*.png", "--set", "data.exclude=[3*]")
    before = fingerprint()
    assert "Fetched 30 images" in stages("fetch")
    write({"other.jpg": b"", "39.png": FILES["00.png"]})
    assert fingerprint() == before
    write({"01.png": FILES["00.png"]})
    assert fingerprint() != before
    set_params(here, data__source="*.gif")
    assert "No file matches" in refusal("check")


def test_every_form_trains_to_the_same_weights(here):
    order = sorted(ROWS, key=lambda row: row[:2][::-1])
    images, labels = [FILES[name] for name, _, _ in order], [label for _, label, _ in order]
    files = {f"{label}/{name}": FILES[name] for name, label, _ in order}
    parquet.write_table(pa.table({"image": images, "label": labels}), "a.parquet")
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=CLASSES)})
    forms = [
        write(files, Path("folder")),
        "a.parquet",
        tar("a.tar", files),
        datasets.Dataset.from_dict({"image": images, "label": labels}, features),
        ImageFolder("folder"),
        ImageFolder("folder", ToTensor()),
    ]
    params = {"train.epochs": 1, "model.network": "mlp", "model.width": 8, "model.conditional": True}
    first, *others = (fit(form, "quickstart", params) for form in forms)
    for vae in others:
        assert list(vae.classes) == CLASSES and vae.about["protocol"] == first.about["protocol"]
        assert all(tensor.equal(first.state_dict()[name]) for name, tensor in vae.state_dict().items())
    with pytest.raises(UserError, match="leave out any Normalize"):
        fit(ImageFolder("folder", lambda image: 2 * ToTensor()(image) - 1), "quickstart", params)


def test_processes_decode_what_threads_do(here, monkeypatch):
    expected = placed(as_zip())
    monkeypatch.setattr(decoding, "IMAGES_PER_PROCESS", 20)
    monkeypatch.setattr(decoding.loky, "cpu_count", lambda: 2)
    monkeypatch.setattr(decoding, "pixel_digest", None)  # so that this process cannot decode
    assert list(placed("a.zip").items()) == list(expected.items())


def test_columns_can_be_named(here):
    expected = placed(write(TREE, Path("folder")))
    write(FILES | {"a.csv": as_csv("photo,species,part")})
    with pytest.raises(UserError, match=r"no column for the images. Its columns are \['photo', 'species', 'part'\]"):
        placed("a.csv")
    assert placed("a.csv", columns={"image": "photo", "label": "species", "split": "part"}) == expected
    write({"params.yaml": "data: {source: a.csv, columns: {image: photo, label: species}}"})
    with ExitStack() as stack:
        assert open_images(str(here / "a.csv"), stack).classes == ("ant", "bee")


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("metadata.csv", as_csv() + "\ngone.png,ant,train", "1 of its rows name no file, such as gone.png"),
        ("metadata.csv", as_csv("file_name,species,part"), "metadata.csv has no column of labels"),
        ("metadata.csv", "camera,lens\n1,2", "metadata.csv was not used"),
        ("labels.csv", as_csv(), "labels.csv was not read"),
    ],
    ids=range(4),
)
def test_no_table_beside_the_images_is_passed_over_in_silence(name, content, note, here):
    found, source = fetched(write(FILES | {name: content}, Path("set")))
    assert note in source.notes[0] and len(found.rows) == 40


def test_rows_without_an_image_are_in_the_manifest(here):
    write(FILES | {"a.csv": as_csv() + "\ngone.png,ant,train"})
    assert fetched("a.csv")[0].statuses == ["ok", "no such file"]
    parquet.write_table(pa.table({"image": [FILES["00.png"], None, b"<html>"]}), "a.parquet")
    found = fetched("a.parquet")[0]
    assert (found.statuses, list(found.paths())[2]) == (["ok", "empty", "not an image"], "a.parquet/2")


def cut(path, length):
    Path(path).write_bytes(Path(path).read_bytes()[:length])
    return path


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cut(tar("a.tar", FILES), 600), "a.tar is not a whole tar file"),
        (lambda: cut(tar("a.tar", FILES), 2048), "a.tar is not a whole tar file"),  # between two members
        (lambda: cut(tar("a.tgz", FILES), 2000), "a.tgz is not a whole tar file"),
        (lambda: as_parquet() and cut("set/data/test-0.parquet", 500) and "set", "test-0.parquet is not a whole"),
        (lambda: parquet.write_table(pa.table({"image": ["a.png"]}), "a.parquet") or "a.parquet", "files' bytes"),
        (lambda: write({"a.csv": as_csv() + "\n,ant,train"}) + "/a.csv", "Row 41 of a.csv names no file"),
        (lambda: write({"a.jsonl": as_jsonl() + "[1]"}) + "/a.jsonl", "Line 41 of a.jsonl"),
        (lambda: write({"a.csv": "é".encode("latin-1")}) + "/a.csv", "not a table in UTF-8"),
        (lambda: write(FILES | {"a.csv": as_csv() + "\n00.png,ant,2"}) + "/a.csv", "00.png has the split '2'"),
        (lambda: write(FILES) + "/00.png", "must be a folder, or a file that ends in"),
    ],
    ids=range(10),
)
def test_a_faulty_source_is_refused_with_the_place(make, message, here):
    with pytest.raises(UserError, match=message):
        fetched(make())


def fingerprint():
    stages("check")
    return Path(".stamps/fetch").read_text()


def test_a_tables_images_are_watched(here):
    write(FILES | {"a.csv": as_csv()}, Path("set"))
    latentry("init", ".", "--set", "data.source=set/a.csv")
    before = fingerprint()
    write({"set/unlisted.png": FILES["00.png"]})
    assert fingerprint() == before
    write({"set/01.png": FILES["00.png"]})
    assert fingerprint() != before


def test_the_example_source(here):
    expected = placed(write({f"{label}/{name}": FILES[name] for name, label, _ in ROWS}, Path("folder")))
    shutil.copy(REPOSITORY / "examples/sqlite_source.py", here)
    with closing(sqlite3.connect("mine.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE photos (name, image, label)")
        database.executemany("INSERT INTO photos VALUES (?, ?, ?)", [(a, FILES[a], b) for a, b, _ in ROWS])
        latentry("init", ".")
        set_params(here, data__source="sqlite_source:Photos")
        assert "sqlite_source.py, line" in refusal("fetch")
        set_params(here, data__database="mine.db")
        before = fingerprint()
        assert "2 classes: ant, bee." in stages("fetch", "validate", "prepare")
        assert placed("sqlite_source:Photos", database="mine.db") == expected
        assert fingerprint() == before
        database.execute("DELETE FROM photos WHERE name = '00.png'")
        assert (changed := fingerprint()) != before
    with Path("sqlite_source.py").open("a") as file:
        file.write("EDITED = True\n")
    assert fingerprint() != changed
    set_params(here, data__databse="mine.db")
    assert "nearest is data.database" in refusal("check")


OWN = """
import numpy as np

class Arrays:
    def __iter__(self):
        return ({"image": image} for image in np.load("a.npy"))

class Shuffled:
    def __iter__(self):
        return ({"image": image, "label": np.random.rand()} for image in np.load("a.npy"))

class Bare:
    def __iter__(self):
        return iter(np.load("a.npy"))
"""


def test_a_source_needs_only_iter(here):
    write({"own_arrays.py": OWN})
    np.save("a.npy", IMAGES)
    assert np.array_equal(fetched("own_arrays:Arrays")[0].images, IMAGES.transpose(0, 3, 1, 2))
    for name, message in (("Shuffled", "another record 0 when read again"), ("Bare", "Record 0 .* has no image")):
        with pytest.raises(UserError, match=message):
            fetched(f"own_arrays:{name}")
    latentry("init", ".")
    set_params(here, data__source="own_arrays:Arrays")
    before = fingerprint()
    np.save("a.npy", IMAGES[::-1])
    assert fingerprint() != before
    np.save("a.npy", IMAGES / 255)
    assert "is float64 (8, 8, 3). Give uint8" in refusal("fetch")
