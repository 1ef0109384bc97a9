"""A source in a real S3 server on loopback, and the disk that a project takes."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import fsspec
import numpy as np
import pytest
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer
from PIL import Image
from projects import latentry, make_project, ran, refusal, set_params, shell, stages

from latentry.data.opening import open_source
from latentry.errors import UserError

pytestmark = pytest.mark.slow
SECRET = "dummy-secret-key"


@pytest.fixture
def server(here, digits, monkeypatch):
    """A server whose bucket `photos` has the folder `set`."""
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    for name, value in {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
    }.items():
        monkeypatch.setenv(name, value)
    for number, digit in enumerate(digits[:60]):
        Path("set", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(digit[0]).save(f"set/{'ab'[number % 2]}/{number} [x].png")
    Path("set/tables").mkdir()
    Path("set/tables/a.csv").write_text("path,label\n../a/0 [x].png,one\n../b/1 [x].png,two\n")
    shutil.make_archive("set/tables/a", "tar", "set/a")
    server.store = fsspec.filesystem("s3", skip_instance_cache=True)
    server.store.mkdir("photos")
    server.store.pipe({f"photos/{file}": file.read_bytes() for file in Path("set").rglob("*.*")})
    yield server
    server.stop()
    s3_backends.reset()  # a bucket would outlive its server


def items(name):
    with ExitStack() as stack:
        return [
            (one.path, one.label, one.read().tobytes())
            for one in open_source(name, stack, {"exclude": ["*.tar"] * name.endswith("set")}).items
        ]


def test_a_url_gives_what_its_files_give_here(server):
    for name in ("set", "set/a/1*.png", "set/tables/a.csv", "set/tables/*.tar"):
        assert items(f"s3://photos/{name}") == items(name)
    with pytest.raises(UserError, match="There is no file at s3://photos/other"):
        items("s3://photos/other")
    server.store.pipe("photos/cut.tar", b"cut")
    with pytest.raises(UserError, match=r"^s3://photos/cut\.tar is not a whole"):
        items("s3://photos/cut.tar")


def test_a_change_in_the_bucket_is_noticed_and_an_unreachable_one_is_an_error(server, here):
    def fingerprint():
        stages("check")
        return Path(".stamps/fetch").read_text()

    latentry("init", ".", "--set", "data.source=s3://photos/set")
    before = fingerprint()
    assert "Fetched 60 images" in stages("fetch")
    assert fingerprint() == before
    server.store.pipe("photos/set/a/0 [x].png", Path("set/b/1 [x].png").read_bytes())
    assert fingerprint() != before
    server.stop()
    assert "Cannot read s3://photos/set" in refusal("check")
    assert not any(SECRET.encode() in file.read_bytes() for file in here.rglob("*") if file.is_file())


@pytest.mark.parametrize("url", ["s3://dummy:se/cret@photos/set", "http://127.0.0.1:1/a.zip?token=secret"])
def test_a_credential_in_a_url_is_refused_and_not_shown(url, here):
    message = refusal("init", ".", "--set", f"data.source={url}")
    assert "password" in message and "cret" not in message and not list(here.iterdir())
    latentry("init", ".")
    set_params(here, data__source=url)
    assert refusal("check") == message


def test_a_project_holds_its_images_twice_and_a_stage_leaves_the_cache_whole(here):
    def size():
        files = [file.stat() for folder in ("data", ".dvc/cache") for file in Path(folder).rglob("*") if file.is_file()]
        return sum({stat.st_ino: stat.st_size for stat in files}.values())

    images = np.random.default_rng(0).integers(0, 256, (400, 3, 128, 128), np.uint8)
    make_project(here, images)
    shell(here, "dvc", "repro", "prepare")
    assert size() < 2.1 * images.nbytes
    train = np.load("data/prepared/train.npy")
    set_params(here, data__size=8)
    stages("fetch", "validate", "prepare")
    shell(here, "git", "checkout", "params.yaml")
    shell(here, "dvc", "checkout", "--force", "fetch", "validate", "prepare")
    assert np.array_equal(np.load("data/prepared/train.npy"), train)
    assert ran(shell(here, "dvc", "repro", "prepare")) == ["check"]
    assert size() < 2.1 * images.nbytes
