"""Get an archive from a mirror, whole and checked, or not at all."""

import gzip
import hashlib
import os
import re
import time
import zlib
from base64 import b64encode
from collections.abc import Callable
from http.client import HTTPException, InvalidURL
from pathlib import Path
from typing import IO
from urllib.error import HTTPError
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

from latentry import fileio
from latentry.data.catalogue import Archive
from latentry.errors import UserError

MIRROR = "LATENTRY_DATA_MIRROR"
PAUSES = (0, 0.5, 2)  # seconds before each try
MAX_BYTES = 256 << 20
NOT_A_URL = "that is not a valid URL"


class _Failure(Exception):
    def __init__(self, reason: str, retry: bool = False) -> None:
        super().__init__(reason)
        self.retry = retry


def open_unpacked(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb")  # type: ignore[return-value]


def download(archive: Archive, mirrors: tuple[str, ...], folder: Path, advance: Callable[[int], object]) -> Path:
    """The checked copy of `archive` in `folder`. `advance` is told of bytes as they arrive."""
    target = folder / archive.name
    if target.exists() and _matches(target, archive):
        return target
    folder.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{os.getpid()}.part")
    names = [archive.name, *([archive.name.removesuffix(".gz")] if archive.unpacked else [])]
    failures: dict[str, _Failure] = {}
    try:
        for mirror in [os.environ[MIRROR]] if os.environ.get(MIRROR) else mirrors:
            for name in names:
                try:
                    _retry(_request(mirror, name), archive, draft, advance)
                    if target.exists() and not _matches(target, archive):  # the user's, since a download is checked
                        target.replace(target.with_name(f"{target.name}.{fileio.file_digest(target)[:8]}.old"))
                    return draft.replace(target)
                except _Failure as failure:
                    place = _without_credentials(mirror)
                    if str(failures.setdefault(place, failure)) == "not found":
                        failures[place] = failure
                    if str(failure) != "not found":
                        break
    finally:
        draft.unlink(missing_ok=True)
    reasons = "".join(f"\n  {place}: {failure}" for place, failure in failures.items())
    raise UserError(
        f"Could not get {archive.name}:{reasons}\n"
        f"Set {MIRROR} to a folder or URL that holds a good copy, or data.source to mnist-sample, which needs none."
    )


def _split_credentials(mirror: str) -> tuple[str, str]:
    """The address, and USER:PASSWORD. A password may hold any character, so it runs to the last `@`."""
    scheme = found[0] if (found := re.match(r"\s*[\w+.-]+://", mirror)) else ""
    credentials, _, place = mirror.removeprefix(scheme).rpartition("@")
    if ":" not in credentials and ("/" in credentials or not scheme):  # an `@` in a path
        return mirror, ""
    return scheme.lstrip() + place, credentials


def _without_credentials(mirror: str) -> str:
    """Nor the query, where a token may be."""
    address, credentials = _split_credentials(mirror)
    if "=" in credentials.partition("?")[2]:  # the `@` may be in the query, and the address a token's end
        return MIRROR
    return re.split("[?#]", address)[0] if "://" in address else address


def _request(mirror: str, name: str) -> Request:
    address, credentials = _split_credentials(mirror)
    if not address.lower().startswith(("http://", "https://", "file:/")):
        return Request((Path(mirror).expanduser().resolve() / name).as_uri())
    try:
        parts = urlsplit(address)
        request = Request(parts._replace(path=f"{parts.path.rstrip('/')}/{name}").geturl())
    except ValueError:
        raise _Failure(NOT_A_URL) from None
    if credentials:
        secret = unquote_to_bytes(os.fsencode(credentials if ":" in credentials else f"{credentials}:"))
        request.add_unredirected_header("Authorization", "Basic " + b64encode(secret).decode())
    return request


def _retry(request: Request, archive: Archive, draft: Path, advance: Callable[[int], object]) -> None:
    for tries, pause in enumerate(PAUSES, 1):
        time.sleep(pause)
        try:
            return _get(request, archive, draft, advance)
        except _Failure as failure:
            if not failure.retry or tries == len(PAUSES):
                raise
    return None


def _get(request: Request, archive: Archive, draft: Path, advance: Callable[[int], object]) -> None:
    try:
        with urlopen(request, timeout=30) as response, draft.open("wb") as file:
            while file.tell() <= MAX_BYTES and (chunk := response.read(1 << 18)):
                advance(file.write(chunk))
            missing = int(response.headers.get("Content-Length") or 0) - file.tell()
    except HTTPError as error:
        reason = "not found" if error.code == 404 else f"HTTP {error.code} {error.reason}"
        raise _Failure(reason, retry=error.code >= 500 or error.code in (408, 429)) from None
    except (InvalidURL, UnicodeError):  # whose messages quote it
        raise _Failure(NOT_A_URL) from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, FileNotFoundError):
            raise _Failure("not found") from None
        raise _Failure(f"the transfer failed ({cause})", retry=request.type != "file") from None
    if missing > 0:
        raise _Failure("the download was cut short", retry=True)
    if not _matches(draft, archive):
        with draft.open("rb") as start:
            page = start.read(512).lstrip().startswith(b"<")
        raise _Failure("it sent a web page, not the file" if page else "the checksum is wrong (cut, or another file)")


def _matches(path: Path, archive: Archive) -> bool:
    digest = hashlib.new(archive.algorithm, usedforsecurity=False)
    try:
        with open_unpacked(path) if archive.unpacked else path.open("rb") as file:
            while file.tell() <= MAX_BYTES and (chunk := file.read(1 << 20)):
                digest.update(chunk)
    except (OSError, EOFError, zlib.error):
        return False
    return digest.hexdigest() == archive.checksum
