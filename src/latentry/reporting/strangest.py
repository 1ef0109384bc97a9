"""Write the page of a source's strangest images, each beside its reconstruction and a map of its nats."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.anomaly.scorer import Scorer
from latentry.anomaly.sources import Scoring
from latentry.anomaly.statistics import COSTLIEST_PATCH, explain
from latentry.models.vae import VAE
from latentry.reporting.grids import image_grid
from latentry.reporting.page import inline, write_page

BLACK, WHITE = 0.5, 2.5  # where a normal image's mean pixel is at 0, and its costliest patch at 1


def write_strangest(scoring: Scoring, title: str, page: Path) -> None:
    rows, images = scoring.strangest()
    shown, reasons = panels(scoring.vae, scoring.scorer, images)
    strips = [inline(image_grid(three, 3)) for three in shown]
    cards = zip(rows, reasons, strips, strict=True)
    write_page(page, "strangest.html", page.parent, title=title, scoring=scoring, cards=cards)


@torch.no_grad()
def panels(vae: VAE, scorer: Scorer, images: np.ndarray) -> tuple[Tensor, list[str]]:
    """Return each uint8 image with its reconstruction and its map, as (N, 3, 3, H, W), and why it is strange."""
    shown, reasons = [], []
    for start in range(0, len(images), vae.batch_size):
        outputs, nats, rows = explain(vae, some := images[start : start + vae.batch_size])
        three = [torch.from_numpy(some) / 255, outputs.reconstructions.nan_to_num(), _coloured(nats, scorer.reference)]
        shown.append(torch.stack([x.cpu().expand(-1, 3, -1, -1) for x in three], 1))
        reasons += scorer.reasons(rows)
    return torch.cat(shown), reasons


def _coloured(nats: Tensor, reference: np.ndarray) -> Tensor:
    """Colour maps of nats from black through red to white, on one scale for all images."""
    mean = float(np.median(reference["neg_elbo"])) / nats[0].numel()
    rise = max(float(np.median(reference[COSTLIEST_PATCH])) - mean, 1e-3)
    smooth = F.avg_pool2d(nats[:, None], 3, 1, 1, count_include_pad=False)
    heat = ((smooth - mean) / rise - BLACK) / (WHITE - BLACK)
    return (3 * heat - torch.arange(3, device=nats.device)[:, None, None]).clamp(0, 1)
