"""The linear probe beside PCA's, for the trained model of each project that is named. No project is changed."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

import latentry
from latentry.data.prepared import Prepared
from latentry.evaluation.probes import add_probes
from latentry.models.embedding import embedding
from latentry.project import paths
from latentry.reporting.gallery import centres
from latentry.reporting.grids import image_grid

QUERIES, NEIGHBOURS, SEARCHED = 6, 11, 1000


def row(project, vae, data):
    metrics, start = {"validation": {}, "test": {}, "baselines": {}}, time.process_time()
    add_probes(metrics, vae, data)
    pca = metrics["baselines"]["pca_probe"]
    ours, theirs, error = (
        100 * pca[f"test_{key}"] for key in ("model_probe_accuracy", "probe_accuracy", "difference_stderr")
    )
    return (
        f"| {project.resolve().name} | {metrics['probe']['dimensions']} | {ours:.1f}% | {theirs:.1f}% | "
        f"{ours - theirs:+.1f} ± {error:.1f} | {time.process_time() - start:.0f} |"
    )


def neighbours(vae, images):
    """A row for each of the first images: itself, then those whose embeddings are nearest."""
    vectors = embedding(vae, centres(vae, images))
    nearest = torch.cdist(vectors[:QUERIES], vectors).argsort(1)[:, : 1 + NEIGHBOURS]
    return image_grid(torch.from_numpy(images[np.ravel(nearest)]) / 255, 1 + NEIGHBOURS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path, nargs="+")
    parser.add_argument("--picture", type=Path, help="where to draw neighbours among the first project's test images")
    options = parser.parse_args()
    print("| Project | Dimensions | Probe | On PCA | Difference | Core-seconds |\n|---|--:|--:|--:|--:|--:|")
    for project in options.projects:
        vae, data = latentry.load(project / paths.MODEL), Prepared.open(project / paths.PREPARED)
        print(row(project, vae, data))
        if options.picture and project == options.projects[0]:
            neighbours(vae, data.images("test")[:SEARCHED]).save(options.picture, optimize=True)
