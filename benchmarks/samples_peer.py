"""The peer of samples.py: Pythae's VAE with its CelebA ResNets, sampled from a mixture of ten Gaussians."""

import time

import torch
from sklearn.mixture import GaussianMixture

LATENTS, BATCH, LEARNING_RATE = 64, 32, 1e-3


def pythae_samples(train, minutes, count):
    """Train on uint8 images (N, 3, 64, 64) for `minutes` of processor time, and return `count` samples."""
    from pythae.models import VAE, VAEConfig
    from pythae.models.nn.benchmarks.celeba import Decoder_ResNet_AE_CELEBA, Encoder_ResNet_VAE_CELEBA

    torch.manual_seed(0)
    images, config = torch.tensor(train) / 255, VAEConfig(input_dim=train.shape[1:], latent_dim=LATENTS)
    model = VAE(config, Encoder_ResNet_VAE_CELEBA(config), Decoder_ResNet_AE_CELEBA(config))
    optimiser, end = torch.optim.Adam(model.parameters(), LEARNING_RATE), time.process_time() + 60 * minutes
    half = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    with torch.enable_grad():
        while time.process_time() < end:
            with torch.autocast("cpu", torch.bfloat16, enabled=half):
                loss = model({"data": images[torch.randint(len(images), (BATCH,))]}).loss
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    model.eval()
    means = torch.cat([model.encoder(some).embedding for some in images.split(100)]).detach().double().numpy()
    z = torch.tensor(GaussianMixture(10, reg_covar=1e-3, random_state=0).fit(means).sample(count)[0]).float()
    return torch.cat([model.decoder(some).reconstruction for some in z[torch.randperm(count)].split(100)]).detach()
