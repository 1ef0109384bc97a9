"""A bug in evaluation can look like a gain, so small frozen weights must score what they always have."""

from pathlib import Path

from latentry import fileio
from latentry.data.named import read_sample
from latentry.evaluation.splits import bound_metrics, nll_metrics
from latentry.metrics.elbo import elbo
from latentry.models.saved import load_vae

FROZEN = Path(__file__).with_name("frozen")
TOLERANCE = 0.005  # nats, either way: room for another machine's rounding and no more
IMAGES, ELBO_SAMPLES, NLL_SAMPLES = 200, 4, 20


def frozen_metrics() -> dict[str, float]:
    vae, split = load_vae(FROZEN), {"images": read_sample()[0][1][-IMAGES:]}
    bound = elbo(vae, split, ELBO_SAMPLES)
    return bound_metrics(vae, bound) | nll_metrics(vae, split, bound, NLL_SAMPLES)


def drifts() -> list[str]:
    """Return a line for each metric that is off its record."""
    recorded, found = fileio.read_json(FROZEN / "recorded.json"), frozen_metrics()
    return [
        f"{key} is {found[key]:.4f}, and was recorded as {value:.4f}"
        for key, value in recorded.items()
        if not abs(found[key] - value) <= TOLERANCE
    ]
