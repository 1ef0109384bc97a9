"""Run in a finished latent-diffusion project: another model's samples, on the scale of its reports/diffusion/."""

import argparse
from pathlib import Path

from latentry import project
from latentry.data.prepared import Prepared
from latentry.evaluation.fidelity import frechet_distance
from latentry.evaluation.figures import spread_over
from latentry.models.denoiser import load_any
from latentry.nets.features import Features
from latentry.stages.generate import as_float, pooled

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="a saved model for the same images")
count, features = project.read_json(project.DIFFUSION / "metrics.json")["protocol"]["images"], Features()
samples, test = (
    load_any(parser.parse_args().folder).sample(count, 0),
    spread_over(Prepared.open().images("test"), count),
)
print(f"{frechet_distance(pooled(features, samples), pooled(features, as_float(test))):.2f}")
