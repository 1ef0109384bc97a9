"""Which parts go together. docs/parts.md has the same as a table."""

import math
from collections.abc import Mapping
from typing import Any

from latentry.errors import UserError

PRIORS_OF = {
    "gaussian": ("standard", "full-gaussian", "vamp", "flow"),
    "exponential": ("standard",),
    "categorical": ("standard",),
    "codebook": ("standard", "autoregressive"),
}
OTHER_PRIORS = ("standard", "full-gaussian", "flow")  # for any other posterior over real vectors
SPATIAL = ("conv-grid", "autoencoder-kl")
LARGEST_JOINT = 512  # latents under a flow or a learned prior
MAX_IN_ORDER = 64 * 64  # places that are drawn one at a time

READ = (
    *(f"model.{name}" for name in ("network", "posterior", "prior", "likelihood", "hierarchy", "skip", "pixelcnn")),
    *(f"objective.{name}" for name in ("bound", "samples", "estimator", "free_bits", "perceptual")),
    *("model.latent_size", "data.pixels", "train.crop"),
)


def conflict(values: Mapping[str, Any]) -> tuple[str, str] | None:
    """The first reason against the params named in READ, and its mend."""
    network, posterior, prior, likelihood, levels, skip, pixelcnn, *rest = (values[name] for name in READ)
    bound, samples, estimator, free_bits, perceptual, size, pixels, crop = rest
    spatial, score, iwae = network in SPATIAL, estimator == "score", bound == "iwae"
    codebook, unsuited = posterior == "codebook", prior not in PRIORS_OF.get(posterior, OTHER_PRIORS)
    density = likelihood == "gaussian" or (likelihood == "auto" and pixels == "levels" and network == "autoencoder-kl")
    learned = prior in ("flow", "full-gaussian", "vamp")
    named = f"model.prior {prior}" if learned else f"model.posterior {posterior}"
    closed_kl = posterior in ("gaussian", "exponential", "categorical") and prior not in ("vamp", "flow")
    rules = [
        (
            unsuited and prior == "autoregressive",
            "model.prior autoregressive is over a codebook's codes.",
            "Set model.posterior to codebook, or model.prior to standard.",
        ),
        (
            unsuited and prior == "vamp",
            f"model.prior vamp is a mixture of Gaussian posteriors, and model.posterior is {posterior}.",
            "Set model.posterior to gaussian, or model.prior to standard.",
        ),
        (
            unsuited,
            f"model.prior {prior} is a density over all real vectors, which {posterior} latents are not.",
            "Set model.prior to standard.",
        ),
        (
            levels > 1 and (posterior, prior) != ("gaussian", "standard"),
            "model.hierarchy brings a Gaussian posterior and prior of its own.",
            "Set it to 1, or model.posterior to gaussian and model.prior to standard.",
        ),
        (
            codebook and network != "conv-grid",
            "model.posterior codebook gives a code to each place of a map.",
            "Set model.network to conv-grid.",
        ),
        (
            spatial and not codebook and (posterior, prior, levels) != ("gaussian", "standard", 1),
            f"model.network {network} has spatial latents, and {'model.hierarchy' if levels > 1 else named} works on "
            "one vector.",
            "Set model.network to conv.",
        ),
        (
            spatial and skip,
            f"model.skip works on one vector of latents, and model.network {network} has spatial ones.",
            "Set model.skip to false.",
        ),
        (
            levels > size,
            "The levels of model.hierarchy share model.latent_size, and each needs a unit.",
            f"Set model.hierarchy to at most {size}.",
        ),
        (
            size < 2 and (codebook or posterior == "iaf" or prior == "flow"),
            "A flow or a codebook needs at least 2 latents.",
            "Raise model.latent_size.",
        ),
        (
            size > LARGEST_JOINT and (learned or posterior == "iaf"),
            f"{named} costs too much over more than {LARGEST_JOINT} latents.",
            "Lower model.latent_size.",
        ),
        (
            pixelcnn and density,
            "model.pixelcnn draws each pixel from its levels, and the gaussian likelihood has none.",
            "Set model.likelihood to logistic-mixture.",
        ),
        (
            pixelcnn and perceptual,
            "objective.perceptual needs a picture at every step, which model.pixelcnn is too slow to draw.",
            "Set one of them to 0.",
        ),
        (
            prior == "autoregressive" and crop,
            "model.prior autoregressive learns whole maps of codes.",
            "Set train.crop to null.",
        ),
        (
            codebook and (samples > 1 or iwae or score),
            "A codebook gives an image one latent, so there is nothing to sample.",
            "Set objective.samples to 1, objective.bound to elbo and objective.estimator to pathwise.",
        ),
        (
            iwae and (score or posterior == "categorical"),
            "objective.bound iwae needs exact gradients through its samples, which "
            f"{'objective.estimator score' if score else 'model.posterior categorical'} does not give.",
            "Set objective.bound to elbo.",
        ),
        (
            iwae and free_bits,
            "objective.bound iwae has no KL term for free bits to act on.",
            "Set objective.free_bits to 0.",
        ),
        (
            score and (levels > 1 or not closed_kl),
            "objective.estimator score needs a KL in closed form, and a posterior whose support does not move.",
            "Set objective.estimator to pathwise.",
        ),
        (
            score and perceptual,
            "objective.estimator score leaves the encoder no gradient from a perceptual loss.",
            "Set objective.perceptual to 0.",
        ),
        (
            score and samples < 2,
            "objective.estimator score compares each sample with the others.",
            "Set objective.samples to 2 or more.",
        ),
    ]
    return next(((reason, mend) for found, reason, mend in rules if found), None)


def require_few(what: str, sides: tuple[int, ...]) -> None:
    """For a map whose places are drawn one at a time."""
    if (places := math.prod(sides)) > MAX_IN_ORDER:
        raise UserError(
            f"{what} one at a time, and at most {MAX_IN_ORDER:,} (64 x 64), not {places:,}. Lower data.size."
        )
