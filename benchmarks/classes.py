"""`make classes`: do a conditional model's samples have the class that was asked for, and do they vary as digits do?

The model is the `mnist` recipe, shortened and without its search. The judge is a small convolutional classifier that
shares nothing with it but the training images. Whatever is not under --out yet is trained.
"""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from common import hardware
from torch import nn
from torch.nn import functional as F

import latentry
from latentry.data.opening import open_source
from latentry.reporting.grids import image_grid

PER_CLASS, JUDGE_EPOCHS, JUDGE_BATCH = 1000, 3, 100


def mnist(split):
    with ExitStack() as stack:
        items = [item for item in open_source("mnist", stack).items if item.split == split]
    images = torch.from_numpy(np.stack([item.read() for item in items])).permute(0, 3, 1, 2) / 255
    return images, torch.tensor([int(item.label) for item in items])


def judge_in(file):
    """All but its last layer give the features."""
    torch.manual_seed(0)
    judge = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 5, 2, 2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    if not file.exists():
        images, labels = mnist("train")
        batches = [rows for _ in range(JUDGE_EPOCHS) for rows in torch.randperm(len(images)).split(JUDGE_BATCH)]
        optimiser = torch.optim.Adam(judge.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, len(batches))
        for rows in batches:
            optimiser.zero_grad()
            F.cross_entropy(judge(images[rows]), labels[rows]).backward()
            optimiser.step()
            schedule.step()
        safetensors.torch.save_file(judge.state_dict(), file)
    judge.load_state_dict(safetensors.torch.load_file(file))
    return judge


@torch.no_grad()
def judged(judge, images, labels):
    """For each class: the share that the judge agrees with, and the variance summed over its features."""
    features = torch.cat([judge[:-1](some) for some in images.split(500)])
    right = (judge[-1](features).argmax(1) == labels).float()
    return torch.tensor([[right[labels == n].mean(), features[labels == n].var(0).sum()] for n in range(10)]).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/classes"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--beta", type=float, default=1.25)
    parser.add_argument("--split", choices=["validation", "test"], default="test", help="of the real digits")
    given = parser.parse_args()
    if not (folder := given.out / f"epochs-{given.epochs}-beta-{given.beta:g}").exists():
        start = time.process_time()
        params = {"model.conditional": True, "train.epochs": given.epochs, "objective.beta": given.beta}
        latentry.fit("mnist", "mnist", params).save(folder)
        print(f"latentry.fit took {time.process_time() - start:.0f} s of CPU time: {hardware()}.")
    vae, judge = latentry.load(folder), judge_in(given.out / "judge.safetensors")
    image_grid(torch.cat([vae.sample(10, 0, labels=name) for name in vae.classes]), 10).save(given.out / "classes.png")

    asked, real = torch.arange(10).repeat(PER_CLASS), judged(judge, *mnist(given.split))
    sampled = judged(judge, vae.sample(len(asked), 0, labels=asked), asked)
    print("| Images | Given their class | In the worst class | Variance within a class | In the worst class |")
    print("|---|---|---|---|---|")
    for name, (right, variance) in {f"Real {given.split} digits": real, "Samples": sampled}.items():
        shares = right.mean(), right.min(), variance.mean() / real[1].mean(), (variance / real[1]).min()
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    main()
