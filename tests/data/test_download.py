import base64
import gzip
import hashlib
import io
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from projects import latentry, shared, stages

from latentry.data import download as module
from latentry.data.catalogue import Archive
from latentry.data.download import MIRROR, download
from latentry.data.named import CIFAR_BATCHES, read_cifar
from latentry.errors import UserError

CONTENT = bytes(range(256)) * 40
PACKED = gzip.compress(CONTENT)
ARCHIVE = Archive("a.gz", hashlib.sha256(CONTENT).hexdigest(), unpacked=True)
FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def server(monkeypatch):
    """Answers with each of `replies` in turn, the last for ever: (status, body, bytes that it promises beyond that).

    Status 206 stands for a server that honours ranges, and its last number is then the most bytes that it sends.
    """
    monkeypatch.setattr(module, "PAUSES", (0, 0, 0))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.asked.append((self.path, self.headers["Authorization"]))
            status, body, short = httpd.replies[min(len(httpd.asked), len(httpd.replies)) - 1]
            if status == 206:
                httpd.starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
                status, rest = 416 if start >= len(body) else 206 if start else 200, body[start:]
                body, short = rest[:short], len(rest[short:])
            self.send_response(status)
            self.send_header("Content-Length", str(len(body) + short))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.asked, httpd.starts, httpd.url = [], [], f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.mark.parametrize(
    ("reply", "cause", "tries"),
    [
        ((403, b"", 0), "HTTP 403", 1),
        ((503, b"", 0), "HTTP 503", 3),
        ((404, b"", 0), "not found", 2),
        ((200, PACKED[:50], 0), "checksum is wrong", 1),
        ((200, b"\n<!doctype html>Log in", 0), "web page", 1),
    ],
)
def test_a_failure_names_its_cause_and_the_way_out_and_leaves_nothing(reply, cause, tries, server, tmp_path):
    server.replies = [reply]
    with pytest.raises(UserError, match=f"(?s){cause}.*{MIRROR}"):
        download(ARCHIVE, (server.url,), tmp_path, int)
    assert (len(server.asked), list(tmp_path.iterdir())) == (tries, [])


def test_a_download_goes_on_after_each_cut_and_gets_no_byte_twice(server, tmp_path):
    server.replies, arrived = [(206, PACKED, 50)], []
    assert download(ARCHIVE, (server.url,), tmp_path, arrived.append).read_bytes() == PACKED
    assert server.starts == list(range(0, len(PACKED), 50)) and sum(arrived) == len(PACKED)
    assert [path.name for path in tmp_path.iterdir()] == ["a.gz"]


@pytest.mark.parametrize(
    ("later", "content", "starts"),
    [
        ((206, PACKED, 9999), PACKED, [50]),
        ((200, PACKED, 0), PACKED, []),
        ((206, CONTENT, 99999), CONTENT, [50, 0]),
    ],
    ids=["the same copy", "no ranges", "another copy"],
)
def test_the_next_run_goes_on_where_the_server_allows(later, content, starts, server, tmp_path):
    server.replies = [(200, PACKED[:50], 99)]
    with pytest.raises(UserError, match=r"cut short\n50 bytes are kept"):
        download(ARCHIVE, (server.url,), tmp_path, int)
    assert len(server.asked) == 3
    server.replies = [later]
    assert download(ARCHIVE, (server.url,), tmp_path, int).read_bytes() == content
    assert server.starts == starts


@pytest.mark.parametrize(("kept", "starts"), [(PACKED, []), (bytes(len(PACKED)), [0])], ids=["right", "wrong"])
def test_a_run_that_was_stopped_after_the_last_byte(kept, starts, server, tmp_path):
    server.replies = [(206, PACKED, 9999)]
    (tmp_path / "a.gz.part").write_bytes(kept)
    assert download(ARCHIVE, (server.url,), tmp_path, int).read_bytes() == PACKED
    assert server.starts == [len(PACKED), *starts]


def test_no_network(server, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match=f"(?s)transfer failed.*{MIRROR}"):
            download(ARCHIVE, (f"http://127.0.0.1:{closed.getsockname()[1]}",), tmp_path, int)


def test_it_retries_moves_to_the_next_mirror_and_keeps_what_it_got(server, tmp_path):
    server.replies = [(403, b"", 0), (503, b"", 0), (200, PACKED, 0)]
    for _ in range(2):
        assert download(ARCHIVE, (f"{server.url}/x/", f"{server.url}/y"), tmp_path, int).read_bytes() == PACKED
    assert [path for path, _ in server.asked] == ["/x/a.gz", "/y/a.gz", "/y/a.gz"]


def test_the_users_mirror_is_the_only_place_asked_and_its_password_is_not_shown(server, tmp_path, monkeypatch):
    server.replies = [(403, b"", 0)]
    monkeypatch.setenv(MIRROR, server.url.replace("//", "//me:secret@") + "/mine")
    with pytest.raises(UserError) as caught:
        download(ARCHIVE, (f"{server.url}/public",), tmp_path, int)
    assert server.asked == [("/mine/a.gz", "Basic bWU6c2VjcmV0")]
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("middle", ["/", "#", "?", "?a=", "@", ":", "[", " ", "\n", "%", "é", "\N{ACCOUNT OF}", "://"])
def test_a_password_of_any_characters_is_sent_and_not_shown(middle, server, tmp_path, monkeypatch):
    server.replies, password = [(403, b"", 0)], f"hush{middle}quiet"
    mirror = server.url.replace("//", f"//me:{password}@")
    for mistyped in (mirror, mirror.replace("http", "htp"), mirror.removeprefix("http://"), f"{mirror}x"):
        monkeypatch.setenv(MIRROR, mistyped)
        with pytest.raises(UserError) as caught:
            download(ARCHIVE, (), tmp_path, int)
        assert "hush" not in str(caught.value) and "quiet" not in str(caught.value)
    assert server.asked == [("/a.gz", "Basic " + base64.b64encode(f"me:{password}".encode()).decode())]


def test_another_file_of_the_archives_name_is_kept(server, tmp_path):
    server.replies = [(200, PACKED, 0)]
    (tmp_path / "a.gz").write_bytes(b"mine")
    download(ARCHIVE, (server.url,), tmp_path, int)
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {PACKED, b"mine"}


@pytest.mark.parametrize(
    ("name", "content"), [("a.gz", gzip.compress(CONTENT, 1)), ("a", CONTENT), ("a.gz", CONTENT)], ids=range(3)
)
def test_a_recompressed_or_unpacked_copy_passes(name, content, tmp_path, monkeypatch):
    (mirror := tmp_path / "my mirror").mkdir()
    (mirror / name).write_bytes(content)
    monkeypatch.setenv(MIRROR, str(mirror))
    with module.open_unpacked(download(ARCHIVE, (), tmp_path / "got", int)) as file:
        assert file.read() == CONTENT


def test_cifars_binary_layout(tmp_path):
    with tarfile.open(tmp_path / "c.tar.gz", "w:gz") as archive:
        for label, name in reversed(list(enumerate(CIFAR_BATCHES))):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = 3073
            archive.addfile(member, io.BytesIO(bytes([label] + [10] * 1024 + [20] * 1024 + [30] * 1024)))
    parts = read_cifar(tmp_path / "c.tar.gz")
    assert [labels.item() for _, _, labels in parts] == list(range(6))
    assert parts[0][1][0, :, 5, 7].tolist() == [10, 20, 30]


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_real_data_has_the_papers_splits(name, here, digits, monkeypatch):
    if name == "fashion-mnist" and not FASHION.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    monkeypatch.setenv(MIRROR, str(shared("mnist") if name == "mnist" else FASHION))
    latentry("init", ".", "--set", f"data.source={name}")
    assert "50,000 train, 10,000 validation, 10,000 test" in stages("fetch", "validate", "prepare")
    assert np.array_equal(np.load("data/prepared/train.npy", "r")[:10_000], digits) == (name == "mnist")
