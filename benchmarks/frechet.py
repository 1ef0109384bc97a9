"""Run in a finished latent-diffusion project: another model's samples, on the scale of its reports/diffusion/."""

import argparse
from pathlib import Path

from latentry import fileio
from latentry.components.features import Features
from latentry.data.prepared import Prepared
from latentry.data.split import evenly_spaced
from latentry.diffusion.denoiser import load_any
from latentry.metrics.frechet import frechet_distance
from latentry.pipeline.generate import as_float, pooled
from latentry.project import paths

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="a saved model for the same images")
count, features = fileio.read_json(paths.DIFFUSION / "metrics.json")["protocol"]["images"], Features()
samples, test = (
    load_any(parser.parse_args().folder).sample(count, 0),
    evenly_spaced(Prepared.open().images("test"), count),
)
print(f"{frechet_distance(pooled(features, samples), pooled(features, as_float(test))):.2f}")
