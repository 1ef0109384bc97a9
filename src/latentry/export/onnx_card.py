"""Write the README of an export to ONNX."""

from latentry.data.prepared import STEPS
from latentry.data.preprocessing import Preprocessing
from latentry.diffusion.denoiser import GUIDANCE, LatentDiffusion, UNet
from latentry.models.vae import VAE

CARD = """\
# {title}

A model from latentry in ONNX, for any batch size. Images are float32 in [0, 1], (N, {shape}). {pixels}
To fit an image to that shape: {fitting}.{classes}

Run this in the model's folder:

```python
import numpy as np
import onnxruntime

"""
SCORER = """\
scorer = onnxruntime.InferenceSession("scorer.onnx")
images = np.zeros((4, {shape}), np.float32)  # put yours here
anomaly, p_values, maps = scorer.run(None, {{"images": images}})  # (4,), (4,), and a map (H, W) for each
flagged = p_values < 0.05  # as about 5% of good images are
```
"""
AUTOENCODER = """\
encoder, decoder = (onnxruntime.InferenceSession(f"{{name}}.onnx") for name in ("encoder", "decoder"))
images = np.zeros((4, {shape}), np.float32)  # put yours here
{define}centres, standard_deviations = encoder.run(None, {{"images": images{labels}}})  # each (4, {latent_shape})
(reconstructions,) = decoder.run(None, {{"latents": centres{labels}}})
```
"""
PIXELS = {
    "levels": "Divide 8-bit images by 255.",
    "threshold": "It takes pixels of 0 or 1: `levels > 127`.",
    "dynamic": "It was trained on pixels of 0 or 1, each drawn with the chance `level / 255`.",
}
CLASSES = """

`labels` are int64, from 0 to {last}. In the same order, the names are JSON under `classes` in the metadata of each
graph that takes labels: `session.get_modelmeta().custom_metadata_map`."""
DEFINE = "labels = np.zeros(4, np.int64)\n"
LABELS = ', "labels": labels'
SAMPLER = """
`sampler.onnx` turns standard normal noise into latents. This samples four images:

```python
sampler = onnxruntime.InferenceSession("sampler.onnx")
noise = np.random.default_rng(0).standard_normal((4, {size}), np.float32)
{define}(latents,) = sampler.run(None, {{"noise": noise{given}}})
(samples,) = decoder.run(None, {{"latents": latents{labels}}})
```
"""
FLOW = """
`denoiser.onnx` predicts the velocity from scaled latents to noise. This samples by Euler's method:

```python
denoiser = onnxruntime.InferenceSession("denoiser.onnx")
steps, latents = 50, np.random.default_rng(0).standard_normal((4, {latent_shape}), np.float32)
{define}for step in range(steps):
    inputs = {{"latents": latents, "timesteps": np.full(4, 1000 * (1 - step / steps), np.float32)}}
{predict}
    latents = latents - v / steps
(samples,) = decoder.run(None, {{"latents": latents * {std:.8g} + {mean:.8g}{labels}}})
```
"""
DDIM = """
`denoiser.onnx` predicts v for scaled latents, and `alphas.npy` has its cumulative alphas. This samples by DDIM:

```python
denoiser, alphas = onnxruntime.InferenceSession("denoiser.onnx"), np.load("alphas.npy")
rng, steps, shape = np.random.default_rng(0), 50, (4, {latent_shape})
{define}times = [round(len(alphas) * (steps - step) / steps) - 1 for step in range(steps)]
latents = rng.standard_normal(shape, np.float32)
for time, then in zip(times, [*alphas[times[1:]], np.float32(1)]):
    now, inputs = alphas[time], {{"latents": latents, "timesteps": np.full(4, time, np.int64)}}
{predict}
    clean, noise = now**0.5 * latents - (1 - now) ** 0.5 * v, now**0.5 * v + (1 - now) ** 0.5 * latents
    variance = (1 - then) / (1 - now) * (1 - now / then)
    latents = then**0.5 * clean + max(1 - then - variance, 0) ** 0.5 * noise
    latents += variance**0.5 * rng.standard_normal(shape, np.float32)
(samples,) = decoder.run(None, {{"latents": latents * {std:.8g} + {mean:.8g}{labels}}})
```
"""
PLAIN = "    (v,) = denoiser.run(None, inputs)"
GUIDED = """\
    (given,) = denoiser.run(None, inputs | {{"labels": labels}})
    (free,) = denoiser.run(None, inputs | {{"labels": np.full_like(labels, {count})}})  # {count} stands for no label
    v = free + {guidance} * (given - free)  # classifier-free guidance"""


def onnx_card(vae: VAE, title: str) -> str:
    count = len(vae.sample_classes)
    shared = {"latent_shape": ", ".join(map(str, vae.latent_shape)), "labels": LABELS if vae.classes else ""}
    card = (CARD + (SCORER if vae.network.patchwise else AUTOENCODER)).format(
        title=title,
        shape=", ".join(map(str, vae.shape)),
        fitting=STEPS[Preprocessing.of(vae.shape, vae.about).resize],
        pixels=PIXELS[vae.pixels],
        classes=CLASSES.format(last=count - 1) if count else "",
        define=DEFINE if vae.classes else "",
        **shared,
    )
    shared["define"] = DEFINE if count else ""
    if isinstance(vae, LatentDiffusion):
        predict = GUIDED.format(count=count, guidance=GUIDANCE) if count else PLAIN
        card += (DDIM if isinstance(vae.sampler, UNet) else FLOW).format(
            predict=predict, **shared, **vae.about["latents"]
        )
    elif vae.sampler is not None:
        card += SAMPLER.format(size=vae.sampler.noise_size(vae.latent_shape), given=LABELS if count else "", **shared)
    return card
