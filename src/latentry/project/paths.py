"""Name the files of a project. Paths are relative to the folder of its params.yaml, in which stages run."""

import os
from pathlib import Path

from latentry.errors import UserError

PACKAGE = Path(__file__).parents[1]
TEMPLATES = PACKAGE / "project/templates"

PARAMS = Path("params.yaml")
FINGERPRINTS = Path(".stamps")  # the fingerprints that DVC watches
CHECKPOINTS = Path(".checkpoints")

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
    """Find the top of the project, from any subfolder or from the temporary copy of `dvc exp run --temp`."""
    if named := os.environ.get("DVC_ROOT"):
        return Path(named).resolve()
    return find_above(".dvc") or pipeline_folder()


def pipeline_folder() -> Path:
    """Find the nearest folder with a params.yaml. A project can hold several pipelines."""
    if folder := find_above(PARAMS):
        return folder
    raise UserError(f"{Path.cwd()} is not in a latentry project. Change to one, or make one with `latentry init DIR`.")


def find_above(name: str | Path) -> Path | None:
    return next((folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / name).exists()), None)


def command(words: str) -> str:
    """Write a latentry command as the user can type it here, where the project's own environment may not be active."""
    own = root() / ".venv/bin/latentry"
    return f"{os.path.relpath(own) if own.exists() else 'latentry'} {words}"


def need(path: Path, stage: str) -> Path:
    """Return `path`, or refuse if `stage` has not written it."""
    if not path.exists():
        raise UserError(f"{path} is missing. Run `dvc repro`, or `latentry {stage}` for that stage alone.")
    return path
