"""What the benchmarks share. gpu.py imports it on a machine that has no MLflow, Ray or DVC."""

import platform
import statistics
import time

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision import transforms

from latentry.config.recipes import recipe_params

REFERENCE = recipe_params("reference", {"data.pixels": "dynamic"})


def hardware():
    name = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def timed(work):
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def interleaved(contenders, rounds):
    """The median seconds of each, after a round of warm-up. They take turns, so that drift hits all alike."""
    seconds = [{name: timed(work) for name, work in contenders.items()} for _ in range(1 + rounds)][1:]
    return {name: statistics.median(one[name] for one in seconds) for name in contenders}


def encoder_body():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU())


def decoder_body():
    return nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 784))


class Digits(torch.utils.data.Dataset):
    """As torchvision's MNIST serves an image: through Pillow and ToTensor."""

    def __init__(self, images):
        self.images, self.transform = torch.from_numpy(images[:, 0].copy()), transforms.ToTensor()

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index].numpy()))


def textbook(images, device="cpu"):
    """A function that trains the reference network for an epoch, the way that tutorials do."""
    body, mean, log_variance, decoder = encoder_body(), nn.Linear(128, 32), nn.Linear(128, 32), decoder_body()
    optimiser = torch.optim.Adam(nn.ModuleList([body, mean, log_variance, decoder]).to(device).parameters(), 1e-3)
    loader = torch.utils.data.DataLoader(Digits(images), batch_size=128, shuffle=True)

    def epoch():
        total = 0.0
        for grey in loader:
            x = torch.bernoulli(grey.to(device))
            hidden = body(x)
            m, v = mean(hidden), log_variance(hidden)
            logits = decoder(m + (0.5 * v).exp() * torch.randn_like(m))
            kl = -0.5 * (1 + v - m.square() - v.exp()).sum()
            loss = (F.binary_cross_entropy_with_logits(logits, x.flatten(1), reduction="sum") + kl) / len(x)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()

    return epoch
