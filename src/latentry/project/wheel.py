"""Pack the installed latentry as a wheel for a project's CI, since no package index has it."""

import base64
import hashlib
import io
import re
import zipfile
from importlib import metadata
from pathlib import Path

from latentry import fileio
from latentry.project import paths

FOLDER, REQUIREMENTS = "vendor", "requirements.txt"
EXTRAS = r"\[[\w, ]+\]"
# latentry's line in requirements.txt: a wheel, or release 0.3.0's git address or the two lines that asked for one.
OWN_LINE = re.compile(
    rf"^(?:(?P<wheel>\./{FOLDER}/latentry-[\w.+]+-py3-none-any\.whl)"
    rf"|(?:# For CI, put .*\n# )?latentry(?=({EXTRAS})? @ git))(?P<extras>{EXTRAS})?.*\n?",
    re.MULTILINE,
)
WHEEL = "Wheel-Version: 1.0\nGenerator: latentry\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def requirement_files(extras: str) -> dict[str, bytes]:
    """Return a wheel and a requirements.txt that installs it with `extras`, such as "[s3]", by their paths."""
    wheel = f"{FOLDER}/latentry-{metadata.version('latentry')}-py3-none-any.whl"
    return {wheel: _wheel(), REQUIREMENTS: f"./{wheel}{extras}\n".encode()}


def renew_requirements(project: Path) -> bool:
    """Have a project's requirements.txt install this latentry in place of an earlier one. Say whether it changed."""
    path = project / REQUIREMENTS
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    if not (line := OWN_LINE.search(text)):
        return False
    files = {project / name: content for name, content in requirement_files(line["extras"] or "").items()}
    files[path] = text[: line.start()].encode() + files[path] + text[line.end() :].encode()
    if all(file.exists() and file.read_bytes() == content for file, content in files.items()):
        return False
    fileio.write_files(files)
    if line["wheel"] and project / line["wheel"] not in files:
        (project / line["wheel"]).unlink(missing_ok=True)
    return True


def _wheel() -> bytes:
    """Zip the package with its metadata. The same code gives the same bytes, so git sees no change."""
    # An editable install also leaves src/latentry.egg-info, which has other files and may come first on the path.
    installed = next(one for one in metadata.distributions(name="latentry") if one.read_text("METADATA"))
    info = f"latentry-{installed.version}.dist-info"
    files = {
        file.relative_to(paths.PACKAGE.parent).as_posix(): file.read_bytes()
        for file in sorted(paths.PACKAGE.rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = WHEEL.encode()
    hashes = {name: base64.urlsafe_b64encode(hashlib.sha256(content).digest()) for name, content in files.items()}
    record = [f"{name},sha256={hashes[name].decode().rstrip('=')},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()
