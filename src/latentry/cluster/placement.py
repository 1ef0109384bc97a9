"""Choose the device of Ray's trials and workers. Ray counts any card as a GPU, whether torch can use it or not."""

from dataclasses import dataclass

from latentry.cluster import ray_environment  # noqa: F401

# isort: split
import ray

from latentry.config.schema import Config
from latentry.errors import UserError
from latentry.training.devices import describe, pick_device


@dataclass(frozen=True)
class Placement:
    device: str
    name: str  # for the user

    def applied(self, params: Config) -> Config:
        return params.replace({"train.device": self.device})


def place_trials(params: Config) -> Placement:
    """Choose the trials' device, within a Ray session.

    A trial that reserves no GPU stays on the CPU, since Ray would let all such trials see the first GPU.
    """
    return _place(params.train.device, params.cluster.gpus_per_trial)


def place_workers(params: Config) -> Placement:
    """Choose the workers' device, within a Ray session. torch cannot sum gradients across processes on Apple's GPU."""
    found = _place(params.train.device, 1)
    return _place("cpu", 0) if found.device == "mps" else found


def _place(wanted: str, gpus: float) -> Placement:
    if wanted == "cpu" or not gpus:
        return Placement("cpu", "cpu")
    if not ray.cluster_resources().get("GPU"):
        if wanted != "auto":
            raise UserError(f"train.device is {wanted}, and Ray finds no GPU. Set it to auto.")
        return _place("cpu", 0)
    found = ray.get(ray.remote(_pick_on_node).options(num_gpus=gpus).remote(wanted))
    if isinstance(found, UserError):
        raise found
    return found


def _pick_on_node(wanted: str) -> Placement | UserError:
    """Pick the device on a node that has one of Ray's GPUs."""
    try:
        return Placement((device := pick_device(wanted)).type, describe(device))
    except UserError as error:
        return error
