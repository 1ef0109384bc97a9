"""The one place where stages and commands get their device."""

from contextlib import suppress

import torch

from latentry.config.file import read_params
from latentry.config.schema import Params
from latentry.console import say_device
from latentry.errors import UserError
from latentry.project import paths
from latentry.training.devices import describe, pick_device, set_cuda_flags


def project_device(params: Params | None = None) -> torch.device:
    """Pick the device of `train.device`, name it on stderr, and make its float32 exact.

    A command has no params, so it follows the nearest params.yaml.
    """
    if params is None:
        params = Params()
        with suppress(UserError):  # there is none, or it is another program's
            params = read_params(paths.pipeline_folder() / paths.PARAMS)
    device = pick_device(params.train.device)
    set_cuda_flags()
    say_device(describe(device))
    return device
