"""`make parts`: every part on MNIST at one small budget. Name rows on the command line to run only those."""

import sys
import time

import torch
from projects import prepared

from latentry.console import progress
from latentry.evaluation.bounds import elbo
from latentry.evaluation.figures import nll_figures, spread_over
from latentry.params.schema import Params
from latentry.training.course import Course
from latentry.training.vae_task import VaeTask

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
    params = Params().replace(BUDGET | ROWS[name])
    task = VaeTask(params, splits["train"], spread_over(splits["validation"], TEST_IMAGES))
    course = Course(task.stages(), params.train, params.seed)
    start = time.process_time()
    with progress(name, total=course.steps, unit=" steps") as bar:
        list(course.epochs(lambda done: bar.update(done - bar.n)))
    seconds = time.process_time() - start
    images = spread_over(splits["test"], TEST_IMAGES)
    bound = elbo(task.vae, images, 4)
    figures = bound.terms() | nll_figures(task.vae, images, bound, K, {"shape": task.vae.shape, "measure": "mass"})
    nll = f"{'≤ ' * figures['nll_is_bound']}{figures['nll']:.1f}"
    cells = [name, f"{figures['neg_elbo']:.1f}", nll, f"{figures['kl']:.1f}", bound.active_units, round(seconds)]
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(ROWS):
        raise SystemExit(f"There is no row {min(unknown)}. The rows: {', '.join(ROWS)}.")
    torch.set_num_threads(1)
    images = prepared("mnist")
    print("| Part | Negative ELBO | NLL | KL | Active units | CPU seconds |\n|---|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or ROWS:
        print(row(name, images), flush=True)
