"""Which parts go together. docs/parts.md has the same as a table."""

from collections.abc import Mapping
from typing import Any

PRIORS_OF = {
    "gaussian": ("standard", "full-gaussian", "vamp", "flow"),
    "exponential": ("standard",),
    "categorical": ("standard",),
    "codebook": ("standard", "autoregressive"),
}
OTHER_PRIORS = ("standard", "full-gaussian", "flow")  # for any other posterior over real vectors
PRIOR_REASONS = {
    "vamp": "the VampPrior is a mixture of Gaussian posteriors",
    "autoregressive": "that prior is over a codebook's codes",
}
SPATIAL = ("conv-grid", "autoencoder-kl")
LARGEST_JOINT = 512

READ = (
    *(f"model.{name}" for name in ("network", "posterior", "prior", "likelihood", "hierarchy", "skip", "pixelcnn")),
    *(f"objective.{name}" for name in ("bound", "samples", "estimator", "free_bits", "perceptual")),
    *("model.latent_size", "data.pixels", "train.crop"),
)


def conflict(values: Mapping[str, Any]) -> str | None:
    """The first reason against the params named in READ, with its mend."""
    network, posterior, prior, likelihood, levels, skip, pixelcnn, *rest = (values[name] for name in READ)
    bound, samples, estimator, free_bits, perceptual, size, pixels, crop = rest
    spatial, score, priors = network in SPATIAL, estimator == "score", PRIORS_OF.get(posterior, OTHER_PRIORS)
    density = likelihood == "gaussian" or (likelihood == "auto" and pixels == "levels" and network == "autoencoder-kl")
    joint = posterior == "iaf" or prior in ("flow", "full-gaussian", "vamp")
    faults = {
        f"model.prior {prior} does not suit model.posterior {posterior}: "
        f"{PRIOR_REASONS.get(prior, 'that prior is a density over all real vectors')}. "
        f"Set model.prior to {' or '.join(priors)}.": prior not in priors,
        "model.posterior codebook gives a code to each place of a map: set model.network to conv-grid.": (
            posterior == "codebook" and network != "conv-grid"
        ),
        f"model.network {network} has spatial latents, and model.posterior {posterior} with model.prior {prior} works "
        "on one vector. Set model.network to conv.": (
            spatial and posterior != "codebook" and (posterior, prior) != ("gaussian", "standard")
        ),
        f"model.hierarchy and model.skip work on one vector of latents, and model.network {network} has spatial ones. "
        "Set model.network to conv.": spatial and (levels > 1 or skip),
        "model.hierarchy brings a Gaussian posterior and prior of its own: set model.posterior to gaussian and "
        "model.prior to standard.": levels > 1 and (posterior, prior) != ("gaussian", "standard"),
        "model.hierarchy shares model.latent_size among its levels, and each needs a unit. Lower it.": levels > size,
        "A flow or a codebook needs a model.latent_size of at least 2.": (
            size < 2 and (posterior in ("iaf", "codebook") or prior == "flow")
        ),
        f"A flow or a learned prior costs too much over more than {LARGEST_JOINT} latents: lower model.latent_size.": (
            joint and size > LARGEST_JOINT
        ),
        "model.pixelcnn draws each pixel from its levels, and the gaussian likelihood has none. Set model.likelihood "
        "to logistic-mixture.": pixelcnn and density,
        "objective.perceptual needs a picture at every step, which model.pixelcnn is too slow to draw. Set one to 0.": (
            pixelcnn and perceptual
        ),
        "model.prior autoregressive learns whole maps of codes: set train.crop to null.": (
            prior == "autoregressive" and crop
        ),
        "A codebook gives an image one latent, so there is nothing to sample: set objective.samples to 1, "
        "objective.bound to elbo and objective.estimator to pathwise.": (
            posterior == "codebook" and (samples > 1 or bound != "elbo" or score)
        ),
        "objective.bound iwae needs exact gradients through its samples, which model.posterior categorical and "
        "objective.estimator score do not give. Set it to elbo.": (
            bound == "iwae" and (score or posterior == "categorical")
        ),
        "objective.bound iwae has no KL term for objective.free_bits to act on. Set that to 0.": (
            bound == "iwae" and free_bits
        ),
        "objective.estimator score needs a KL in closed form, and a posterior whose support does not move: "
        "model.posterior gaussian, exponential or categorical, model.prior standard or full-gaussian, and "
        "model.hierarchy 1. Set it to pathwise.": (
            score
            and (posterior not in ("gaussian", "exponential", "categorical") or prior in ("vamp", "flow") or levels > 1)
        ),
        "objective.estimator score leaves the encoder no gradient from objective.perceptual. Set that to 0.": (
            score and perceptual
        ),
        "objective.estimator score compares each sample with the others: set objective.samples to 2 or more.": (
            score and samples < 2
        ),
    }
    return next((message for message, found in faults.items() if found), None)
