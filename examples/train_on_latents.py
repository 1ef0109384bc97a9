"""Train a diffusers model on the output of `latentry encode --dataset`, with datasets, torch and diffusers alone.

Usage: python train_on_latents.py LATENTS AUTOENCODER OUT [STEPS], where AUTOENCODER is from `pull --format diffusers`.
"""

import sys
from itertools import chain, islice, repeat

import torch
from datasets import load_dataset
from diffusers import AutoencoderKL, DiTTransformer2DModel, FlowMatchEulerDiscreteScheduler
from diffusers.utils import numpy_to_pil

latents, autoencoder, out, *rest = sys.argv[1:]
steps = int(rest[0]) if rest else 2000
torch.manual_seed(0)

train = load_dataset(latents, split="train").with_format("torch", columns=["mean", "std"])
channels, side, _ = train[0]["mean"].shape
model = DiTTransformer2DModel(4, 32, channels, num_layers=4, sample_size=side, num_embeds_ada_norm=0)
optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
scheduler = FlowMatchEulerDiscreteScheduler()


def velocity(noisy, timesteps):
    return model(noisy, timesteps, class_labels=torch.zeros(len(noisy), dtype=torch.long)).sample


loader = torch.utils.data.DataLoader(train, batch_size=32, shuffle=True)
for step, batch in enumerate(islice(chain.from_iterable(repeat(loader)), steps)):
    clean = torch.normal(batch["mean"], batch["std"])  # already scaled
    noise, time = torch.randn_like(clean), torch.rand(len(clean))
    noisy = torch.lerp(clean, noise, time.view(-1, 1, 1, 1))
    loss = torch.nn.functional.mse_loss(velocity(noisy, 1000 * time), noise - clean)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 100 == 0 or step == steps - 1:
        print(f"Step {step + 1}: loss {loss.item():.3f}")
model.save_pretrained(out)

with torch.no_grad():
    vae, sample = AutoencoderKL.from_pretrained(autoencoder), torch.randn(8, channels, side, side)
    scheduler.set_timesteps(20)
    for time in scheduler.timesteps:
        sample = scheduler.step(velocity(sample, time.expand(8)), time, sample).prev_sample
    images = vae.decode(sample / vae.config.scaling_factor + vae.config.shift_factor).sample
row = torch.cat(list(images / 2 + 0.5), 2).clamp(0, 1).permute(1, 2, 0).numpy()
numpy_to_pil(row)[0].save(f"{out}/samples.png")
