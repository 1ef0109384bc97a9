"""Where a project keeps things. Paths are relative to the folder of its params.yaml, in which stages run."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from latentry.errors import UserError

PACKAGE = Path(__file__).parent

PARAMS = Path("params.yaml")
STAMPS = Path(".stamps")
CHECKPOINTS = Path(".checkpoints")

DOWNLOADS = Path("data/downloads")
FETCHED = Path("data/fetched")
FETCHED_FROM = FETCHED / "source.json"
MANIFEST = Path("data/manifest.csv")
PREPARED = Path("data/prepared")

SEARCH = Path("models/search")
WINNER = SEARCH / "winner.json"
TRIALS = SEARCH / "trials.json"
MODEL = Path("models/vae")
MODEL_2D = Path("models/vae-2d")
TRAINING = Path("models/training.json")
TRAINING_2D = Path("models/training-2d.json")
REGISTERED = Path("models/registered.json")
SCORES = Path("models/scores.safetensors")

CHECKS = Path("reports/checks.json")
SEARCH_TABLE = Path("reports/search.csv")
CURVES = Path("reports/curves.csv")
METRICS = Path("reports/metrics.json")
FIGURES = Path("reports/figures")
PAGE = Path("reports/index.html")
BASELINE = Path("baseline.json")

AUTOENCODER = Path("models/autoencoder")
LATENTS = Path("data/latents")
DENOISER = Path("models/denoiser")
TRAINING_DENOISER = Path("models/training-denoiser.json")
DIFFUSION = Path("reports/diffusion")


def root() -> Path:
    """The top of the project, from any subfolder, and from the temporary copy of `dvc exp run --temp`."""
    if named := os.environ.get("DVC_ROOT"):
        return Path(named).resolve()
    return find_above(".dvc") or pipeline_folder()


def pipeline_folder() -> Path:
    """The nearest folder with a params.yaml. A project can hold several pipelines."""
    if folder := find_above(PARAMS):
        return folder
    raise UserError(f"{Path.cwd()} is not in a latentry project. Change to one, or make one with `latentry init DIR`.")


def find_above(name: str | Path) -> Path | None:
    return next((folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / name).exists()), None)


def command(words: str) -> str:
    """A latentry command as the user can type it here, where the project's own environment may not be active."""
    own = root() / ".venv/bin/latentry"
    return f"{os.path.relpath(own) if own.exists() else 'latentry'} {words}"


def need(path: Path, stage: str) -> Path:
    """`path`, which `stage` should have written."""
    if not path.exists():
        raise UserError(f"{path} is missing. Run `dvc repro`, or `latentry {stage}` for that stage alone.")
    return path


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it, or write it again.") from error


def to_json(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def write_json(path: Path, value: Any) -> None:
    write_files({path: to_json(value)})


def write_files(contents: dict[Path, bytes]) -> None:
    """Replace the files only once all are on disk, so that a failed write leaves the old ones whole."""
    drafts = {path: path.with_name(f".{path.name}.latentry-draft") for path in contents}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def digest(value: Any) -> str:
    """A short fingerprint of plain values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
