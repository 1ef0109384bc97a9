"""check: refuse bad params before any work, and stamp each stage's code and outside inputs for DVC."""

from pathlib import Path

from latentry import project
from latentry.data.location import source_stamp
from latentry.params.file import read_params
from latentry.params.schema import Params
from latentry.stages.stamps import code_stamp

STAGES = ("fetch", "validate", "prepare", "tune", "train", "train_2d", "evaluate", "report")
DIFFUSION_STAGES = ("latents", "denoiser", "generate")


def pretrained_stamp(params: Params) -> str:
    folder = Path(params.model.pretrained or "").expanduser()
    files = sorted(folder.glob("*.safetensors")) + sorted(folder.glob("config.json")) if params.model.pretrained else []
    return project.digest([project.file_digest(file) for file in files])


def run() -> None:
    params = read_params(project.PARAMS)
    pretrained = pretrained_stamp(params)
    outside = {"fetch": source_stamp(params.data.source), "tune": pretrained, "train": pretrained}
    project.STAMPS.mkdir(exist_ok=True)
    for stage in STAGES + DIFFUSION_STAGES:
        (project.STAMPS / stage).write_text(f"{code_stamp(stage)}\n{outside.get(stage, '')}\n")
