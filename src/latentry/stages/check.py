"""check: refuse bad params before any work, and fingerprint each stage's code and outside inputs for DVC."""

from latentry import project
from latentry.data.location import find, source_stamp
from latentry.params.file import read_params
from latentry.params.schema import Params
from latentry.stages import fetched_earlier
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


def write_stamps(params: Params) -> None:
    earlier, pretrained = fetched_earlier.earlier_stamp(params), pretrained_stamp(params)
    fetched_earlier.set_aside(needed=earlier is not None)
    if earlier:
        print(f"data.source {params.data.source} is not on this machine, so the images fetched earlier are used.")
    fetch = f"{earlier or source_stamp(params.data.source)}\n{project.digest(fetched_earlier.fetch_settings(params))}"
    outside = {"fetch": fetch, "tune": pretrained, "train": pretrained}
    project.STAMPS.mkdir(exist_ok=True)
    for stage in STAGES + DIFFUSION_STAGES:
        (project.STAMPS / stage).write_text(f"{code_stamp(stage)}\n{outside.get(stage, '')}\n")


def run() -> None:
    write_stamps(read_params(project.PARAMS))
