"""check: refuse bad params before any work, and stamp each stage's code and outside inputs for DVC."""

from latentry import project
from latentry.data.catalogue import CATALOGUE
from latentry.data.location import find, source_stamp
from latentry.params.file import read_params
from latentry.params.schema import Params
from latentry.stages.stamps import code_stamp

STAGES = ("fetch", "validate", "prepare", "tune", "train", "train_2d", "evaluate", "report")
DIFFUSION_STAGES = ("latents", "denoiser", "generate")


def with_pretrained_path(params: Params) -> Params:
    """With a folder in model.pretrained made absolute, since Ray's workers run elsewhere."""
    if params.model.pretrained and (folder := find(params.model.pretrained)).exists():
        return params.replace({"model.pretrained": str(folder.resolve())})
    return params


def pretrained_stamp(params: Params) -> str:
    folder = find(params.model.pretrained) if params.model.pretrained else None
    files = [*sorted(folder.glob("*.safetensors")), *folder.glob("config.json")] if folder else []
    return project.digest([project.file_digest(file) for file in files])


def _source_stamp(source: str) -> str:
    """A clone that got its data by `dvc pull` need not have the source."""
    if source not in CATALOGUE and not find(source).exists() and project.FETCHED_FROM.exists():
        earlier = project.read_json(project.FETCHED_FROM).get(project.digest(source))
        if earlier:
            print(f"data.source {source} is not on this machine, so the images fetched from it earlier are used.")
            return str(earlier)
    return source_stamp(source)


def run() -> None:
    params = read_params(project.PARAMS)
    pretrained = pretrained_stamp(params)
    outside = {"fetch": _source_stamp(params.data.source), "tune": pretrained, "train": pretrained}
    project.STAMPS.mkdir(exist_ok=True)
    for stage in STAGES + DIFFUSION_STAGES:
        (project.STAMPS / stage).write_text(f"{code_stamp(stage)}\n{outside.get(stage, '')}\n")
