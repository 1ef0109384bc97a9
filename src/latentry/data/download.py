"""Get an archive from a mirror, whole and checked. A download that was cut goes on where it stopped."""

import gzip
import hashlib
import os
import re
import time
import zlib
from base64 import b64encode
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException, InvalidURL
from pathlib import Path
from typing import IO
from urllib.error import HTTPError
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

from filelock import FileLock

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
    """Return the checked copy of `archive` in `folder`. `advance` is told of bytes as they arrive."""
    target = folder / archive.name
    if _matches(target, archive):
        return target
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):  # another process may be getting it
        if not _matches(target, archive):
            _from_any(mirrors, archive, draft := target.with_name(f"{target.name}.part"), advance)
            if target.exists():  # the user's, since a download is checked
                target.replace(target.with_name(f"{target.name}.{fileio.file_digest(target)[:8]}.old"))
            draft.replace(target)
    return target


def _from_any(mirrors: tuple[str, ...], archive: Archive, draft: Path, advance: Callable[[int], object]) -> None:
    """Complete `draft`. What arrived before a cut stays in it, for the next try, mirror or run."""
    names = [archive.name, *([archive.name.removesuffix(".gz")] if archive.unpacked else [])]
    failures: dict[str, _Failure] = {}
    for mirror in [os.environ[MIRROR]] if os.environ.get(MIRROR) else mirrors:
        for name in names:
            try:
                return _retry(_request(mirror, name), archive, draft, advance)
            except _Failure as failure:
                place = _without_credentials(mirror)
                if str(failures.setdefault(place, failure)) == "not found":
                    failures[place] = failure
                if str(failure) != "not found":
                    break
    kept = f"{_size(draft):,} bytes are kept, and the next run goes on from there.\n" if _size(draft) else ""
    reasons = "".join(f"\n  {place}: {failure}" for place, failure in failures.items())
    raise UserError(
        f"Could not get {archive.name}:{reasons}\n{kept}"
        f"Set {MIRROR} to a folder or URL that holds a good copy, or data.source to mnist-sample, which needs none."
    )


def _split_credentials(mirror: str) -> tuple[str, str]:
    """Split a mirror into its address and USER:PASSWORD, which may hold any character and runs to the last `@`."""
    scheme = found[0] if (found := re.match(r"\s*[\w+.-]+://", mirror)) else ""
    credentials, _, place = mirror.removeprefix(scheme).rpartition("@")
    if ":" not in credentials and ("/" in credentials or not scheme):  # an `@` in a path
        return mirror, ""
    return scheme.lstrip() + place, credentials


def _without_credentials(mirror: str) -> str:
    """Return a mirror's address without its credentials or its query, where a token may be."""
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


def _size(draft: Path) -> int:
    return draft.stat().st_size if draft.exists() else 0


def _retry(request: Request, archive: Archive, draft: Path, advance: Callable[[int], object]) -> None:
    """Try a request a few times, counting afresh whenever a try gets further than any before it."""
    tries = furthest = 0
    while True:
        time.sleep(PAUSES[tries])
        try:
            return _get(request, archive, draft, advance)
        except _Failure as failure:
            tries, furthest = 1 if _size(draft) > furthest else tries + 1, max(furthest, _size(draft))
            if not failure.retry or tries == len(PAUSES):
                raise


def _get(request: Request, archive: Archive, draft: Path, advance: Callable[[int], object]) -> None:
    request.remove_header("Range")
    if start := _size(draft):
        request.add_header("Range", f"bytes={start}-")
    missing = 0
    try:
        with urlopen(request, timeout=30) as response:
            start = start if response.status == HTTPStatus.PARTIAL_CONTENT else 0
            with draft.open("ab" if start else "wb") as file:
                while file.tell() <= MAX_BYTES and (chunk := response.read1(1 << 18)):
                    advance(file.write(chunk))
                    file.flush()
            if _size(draft) <= MAX_BYTES:
                missing = start + int(response.headers.get("Content-Length") or 0) - _size(draft)
    except HTTPError as error:
        if not (start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):  # the draft may be whole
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
        with draft.open("rb") as got:
            page = got.read(512).lstrip().startswith(b"<")
        draft.unlink()
        reason = "it sent a web page, not the file" if page else "the checksum is wrong (cut, or another file)"
        raise _Failure(reason, retry=start > 0)  # its beginning may have been of another copy


def _matches(path: Path, archive: Archive) -> bool:
    digest = hashlib.new(archive.algorithm, usedforsecurity=False)
    try:
        with open_unpacked(path) if archive.unpacked else path.open("rb") as file:
            while file.tell() <= MAX_BYTES and (chunk := file.read(1 << 20)):
                digest.update(chunk)
    except (OSError, EOFError, zlib.error):
        return False
    return digest.hexdigest() == archive.checksum
