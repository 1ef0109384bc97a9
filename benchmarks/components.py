"""Every component on MNIST at one small budget. Name rows as arguments to run only those."""

import sys
import time

import torch
from projects import prepared

from latentry.config.schema import Params
from latentry.console import progress
from latentry.data.split import evenly_spaced
from latentry.evaluation.splits import nll_metrics
from latentry.metrics.elbo import elbo
from latentry.training.vae_run import VaeRun

TEST_IMAGES, K = 2000, 100
BUDGET = {
    "model.network": "residual-mlp",
    "model.width": 128,
    "model.blocks": 1,
    "model.latent_size": 32,
    "train.epochs": 3,
    "train.batch_size": 128,
    "train.precision": "float32",
    "train.device": "cpu",
}
CATEGORICAL, DEEP, LEVELS = {"model.posterior": "categorical"}, {"model.blocks": 8}, {"data.pixels": "levels"}
ROWS = {
    "plain": {},
    "full-gaussian": {"model.prior": "full-gaussian"},
    "vamp": {"model.prior": "vamp"},
    "flow": {"model.prior": "flow"},
    "iaf": {"model.posterior": "iaf"},
    "uniform": {"model.posterior": "uniform"},
    "exponential": {"model.posterior": "exponential"},
    "gumbel-softmax": CATEGORICAL,
    "score": CATEGORICAL | {"objective.estimator": "score", "objective.samples": 4},
    "iwae": {"objective.bound": "iwae", "objective.samples": 5},
    "deep": DEEP,
    "deep-skip": DEEP | {"model.skip": True},
    "deep-hierarchy": DEEP | {"model.hierarchy": 4},
    "pixelcnn": {"model.pixelcnn": 1},
    "vq-vae": {
        "model.network": "conv-grid",
        "model.width": 16,
        "model.latent_size": 4,
        "model.posterior": "codebook",
        "model.prior": "autoregressive",
        "model.latent_width": 32,
    },
    "logistic": LEVELS,
    "logistic-mixture": LEVELS | {"model.likelihood": "logistic-mixture"},
    "categorical": LEVELS | {"model.likelihood": "categorical"},
}


def row(name, splits):
    params = Params().replace({"data.pixels": "dynamic"} | BUDGET | ROWS[name])
    run = VaeRun(params, {"images": splits["train"]}, {"images": evenly_spaced(splits["validation"], TEST_IMAGES)})
    start = time.process_time()
    with progress(name, total=run.steps, unit=" steps") as bar:
        list(run.epochs(lambda done: bar.update(done - bar.n)))
    seconds = time.process_time() - start
    images = evenly_spaced(splits["test"], TEST_IMAGES)
    bound = elbo(run.vae, {"images": images}, 4)
    found = bound.terms() | nll_metrics(run.vae, {"images": images}, bound, K)
    nll = f"{'≤ ' * found['nll_is_bound']}{found['nll']:.1f}"
    cells = [name, f"{found['neg_elbo']:.1f}", nll, f"{found['kl']:.1f}", bound.active_units, round(seconds)]
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(ROWS):
        raise SystemExit(f"There is no row {min(unknown)}. The rows: {', '.join(ROWS)}.")
    torch.set_num_threads(1)
    images = prepared("mnist")
    print("| Component | Negative ELBO | NLL | KL | Active units | CPU seconds |\n|---|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or ROWS:
        print(row(name, images), flush=True)
