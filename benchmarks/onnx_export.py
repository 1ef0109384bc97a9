"""Export the trained model of each project that is named, and compare onnxruntime with torch on its test images."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import latentry
from latentry.data.pixels import FixedPixels
from latentry.data.prepared import Prepared
from latentry.export.onnx import write_onnx
from latentry.export.onnx_graph import onnxruntime
from latentry.project import paths
from latentry.reporting.grids import image_grid

IMAGES, SHOWN = 256, 12


@torch.no_grad()
def compare(project):
    """A row of the table, and rows of images: the originals, torch's reconstructions and onnxruntime's."""
    vae, data = latentry.load(project / paths.MODEL), Prepared.open(project / paths.PREPARED)
    x = FixedPixels(vae.pixels)(data.split("test")["images"][:IMAGES])
    labels = {"labels": data.split("test")["labels"][:IMAGES].astype(np.int64)} if vae.classes else {}
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        write_onnx(vae, Path(folder), project.name)
        seconds = time.process_time() - start
        encoder, decoder = (onnxruntime.InferenceSession(f"{folder}/{name}.onnx") for name in ("encoder", "decoder"))
    centres, deviations = encoder.run(None, {"images": x.numpy()} | labels)
    (images,) = decoder.run(None, {"latents": centres} | labels)
    q, reconstructions = vae.encode(x, **labels), vae.reconstruct(x, **labels)
    pairs = ((centres, q.centre), (deviations, q.stddev), (images, reconstructions))
    cells = " | ".join(f"{np.abs(theirs - ours.numpy()).max():.1e}" for theirs, ours in pairs)
    shown = torch.cat([rows[:SHOWN] for rows in (x, reconstructions, torch.from_numpy(images))])
    return f"| {project.resolve().name} | {len(x)} | {cells} | {seconds:.0f} |", shown


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path, nargs="+")
    parser.add_argument("--picture", type=Path, help="where to draw the first project's reconstructions")
    options = parser.parse_args()
    print("| Project | Images | Centres | Standard deviations | Reconstructions | Core-seconds to export |")
    print("|---|--:|--:|--:|--:|--:|")
    for project in options.projects:
        row, shown = compare(project)
        print(row)
        if options.picture and project == options.projects[0]:
            image_grid(shown, min(SHOWN, len(shown) // 3)).save(options.picture, optimize=True)
