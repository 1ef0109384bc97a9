"""A bug in evaluation can look like a gain, so small frozen weights must score what they always have."""

from pathlib import Path

from latentry import project
from latentry.data.named import read_sample
from latentry.evaluation.bounds import elbo
from latentry.evaluation.figures import bound_figures, nll_figures
from latentry.models.saved import load_vae

FROZEN = Path(__file__).with_name("frozen")
TOLERANCE = 0.005  # nats, either way: room for another machine's rounding and no more
IMAGES, ELBO_SAMPLES, NLL_SAMPLES = 200, 4, 20


def frozen_figures() -> dict[str, float]:
    vae, images = load_vae(FROZEN), read_sample()[0][1][-IMAGES:]
    bound, protocol = elbo(vae, images, ELBO_SAMPLES), {"shape": vae.shape, "measure": vae.likelihood.measure}
    return bound_figures(bound, protocol) | nll_figures(vae, images, bound, NLL_SAMPLES, protocol)


def drifts() -> list[str]:
    """A line for each figure that is off its record."""
    recorded, found = project.read_json(FROZEN / "recorded.json"), frozen_figures()
    return [
        f"{key} is {found[key]:.4f}, and was recorded as {value:.4f}"
        for key, value in recorded.items()
        if not abs(found[key] - value) <= TOLERANCE
    ]
