"""The linear probe beside PCA's, for the trained model of each project that is named. No project is changed."""

import argparse
import time
from pathlib import Path

import latentry
from latentry.data.prepared import Prepared
from latentry.metrics.probe_accuracy import ProbeAccuracy
from latentry.metrics.sampling import stderr
from latentry.project import paths
from latentry.reporting.gallery import Gallery
from latentry.reporting.grids import image_grid

QUERIES, NEIGHBOURS, SEARCHED = 6, 11, 1000


def row(project, vae, data):
    start, metric, splits = time.process_time(), ProbeAccuracy(), (data.split("test"), data.split("train"))
    ours, theirs = metric(vae, *splits), metric.baselines(vae, *splits)["pca_probe"].values
    cells = [project.resolve().name, str(metric.probe.dimensions)]
    for key in ours:
        difference = 100 * (ours[key] - theirs[key])
        cells += [
            f"{ours[key].mean():.1%}",
            f"{theirs[key].mean():.1%}",
            f"{difference.mean():+.1f} ± {stderr(difference):.1f}",
        ]
    return f"| {' | '.join(cells)} | {time.process_time() - start:.0f} |"


def neighbours(vae, images):
    return image_grid(Gallery(vae, {"images": images}).neighbours(QUERIES, 1 + NEIGHBOURS), 1 + NEIGHBOURS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path, nargs="+")
    parser.add_argument("--picture", type=Path, help="where to draw neighbours among the first project's test images")
    options = parser.parse_args()
    print("| Project | Dimensions | Probe | On PCA | Difference | Neighbour | On PCA | Difference | Core-seconds |")
    print("|---|" + "--:|" * 8)
    for project in options.projects:
        vae, data = latentry.load(project / paths.MODEL), Prepared.open(project / paths.PREPARED)
        print(row(project, vae, data))
        if options.picture and project == options.projects[0]:
            neighbours(vae, data.split("test")["images"][:SEARCHED]).save(options.picture, optimize=True)
