import contextlib
import re

import numpy as np
import pandas as pd
import pytest
from projects import make_project, read, stages

from latentry.reporting.comparison import with_error
from latentry.reporting.search_plots import by_choice, pareto


def test_the_page_leads_with_the_verdict_and_holds_every_picture(finished):
    page, metrics = (finished / "reports/index.html").read_text(), read(finished / "reports/metrics.json")
    jobs = [page.index(line) for line in metrics["verdict"]["jobs"].values() if "'" not in line]
    assert page.index("Verdict:") < min(jobs) < max(jobs) < page.index("Next.") < page.index("Protocol")
    assert f"<td>{metrics['baselines']['independent_pixels']['neg_elbo']:.2f}</td>" in page
    assert not re.search(r"""(src|href)=["'](?!data:|#)""", page)
    names = {path.stem for path in (finished / "reports/figures").glob("*.png")}
    assert {
        "reconstructions",
        "samples",
        "interpolations",
        "traversals",
        "plane-scatter",
        "plane-grid",
        "tsne",
    } <= names
    assert page.count("<img") == len(names) - 1 + 4  # the explorer stands in for the scatter; each job has a strip


def test_a_few_unlabelled_colour_images_get_a_page(digits, tmp_path):
    images = digits[:90, 0, :, :20].reshape(30, 3, 28, 20)
    with contextlib.chdir(
        make_project(tmp_path, images, "data.pixels=levels", "model.latent_size=2", "train.epochs=1")
    ):
        stages("fetch", "validate", "prepare", "tune", "train", "train-2d", "evaluate", "report")
    page = (tmp_path / "reports/index.html").read_text()
    assert all(words in page for words in ("PSNR", "Posterior means.", "There was no search", '<p class="legend"></p>'))


def test_the_pareto_front():
    assert pareto(np.array([3, 1, 2, 2, 4]), np.array([1, 5, 6, 3, 1])) == [1, 3, 0]


def test_seeds_give_a_mean_and_a_spread():
    figures = dict.fromkeys(["kl", "reconstruction", "neg_elbo", "active_units"], (1, 3, 5, 5))
    rows = by_choice(pd.DataFrame({"objective.beta": [0, 0, 4, 4], "seed": [0, 1, 0, 1], **figures}))
    assert rows[["objective.beta", "seeds", "kl", "kl_std"]].round(3).to_numpy().tolist() == [
        [0, 2, 2, 1.414],
        [4, 2, 5, 0],
    ]


@pytest.mark.parametrize(
    ("value", "error", "shown"),
    [
        (-0.0989, 0.3079, "-0.10 ± 0.31"),
        (-0.0004, 1.26, "0.0 ± 1.3"),
        (17.14, 0.98, "17.1 ± 1.0"),
        (0.05123, 0.00214, "0.0512 ± 0.0021"),
        (0.05123, None, "0.0512"),
    ],
)
def test_a_denoisers_distance_is_rounded_to_suit_its_error(value, error, shown):
    assert with_error({"kid": value, "kid_stderr": error}, "kid") == shown
    assert with_error({"kid": value}, "frechet_dinov2") == ""
