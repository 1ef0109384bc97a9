"""Say in plain words what state a model is in, and which param would change it."""

from collections.abc import Mapping
from typing import Any

from latentry.evaluation.protocol import magnitude

COLLAPSED_KL = 1.0  # nats per image
LOOSE_KL_PER_UNIT = 3.0  # with beta below 1
LOOSE_MISMATCH = 0.25  # nats per unit, between the prior and a Gaussian fitted to the latents
OVERFIT_SHARE = 0.10


def is_collapsed(figures: Mapping[str, float]) -> bool:
    return figures["kl"] < COLLAPSED_KL or figures["active_units"] == 0


def verdict(metrics: Mapping[str, Any], beta: float, bound: str = "elbo", pixelcnn: bool = False) -> dict[str, str]:
    """From the training and validation figures. The test split has no say."""
    train, held, units = metrics["train"], metrics["validation"], metrics["model"]["latent_units"]
    use = f"{held['active_units']} of {units} latent units are active and carry {held['kl']:.1f} nats"
    gap = held["neg_elbo"] - train["neg_elbo"]
    noise = 3 * ((held["neg_elbo_stderr"] or 0) + (train["neg_elbo_stderr"] or 0))
    quantised = "codebook_use" in held  # no KL term acts on its encoder
    if is_collapsed(held) and quantised:
        return _said(
            "collapsed",
            f"All images get the same codes, with {held['codebook_use']:.0%} of the codebook in use.",
            "Lengthen train.epochs, or lower train.batch_size for more steps.",
        )
    if is_collapsed(held):
        mend = "Lower objective.beta" if beta > 1 else "Lengthen objective.warmup or train.epochs"
        mend += ", or set objective.free_bits to 0.1." if bound == "elbo" else "."
        mend += " With a PixelCNN, model.skip helps too." if pixelcnn else ""
        return _said(
            "collapsed",
            f"The decoder ignores its latent, so a reconstruction says nothing of its image: {use}.",
            mend,
        )
    if gap > max(OVERFIT_SHARE * magnitude(train["neg_elbo"], metrics["protocol"]), noise):
        return _said(
            "overfitting",
            f"Unseen images cost {gap:.1f} nats more than training images, which the model has partly memorised.",
            "Lower train.epochs or model.width, raise train.weight_decay, or add images.",
        )
    loose = held["kl"] / max(held["active_units"], 1) > LOOSE_KL_PER_UNIT and beta < 1 and not quantised
    if loose or held.get("prior_mismatch", 0) / units > LOOSE_MISMATCH:
        by_design = metrics["selection"]["kl_budget"] is not None
        return _said(
            "barely regularised",
            f"The latents do not fill the prior, so prior samples will be poor: {use}.",
            "That suits an autoencoder for diffusion. For good prior samples, raise objective.beta."
            if by_design
            else "Raise objective.beta" + (" towards 1." if beta < 1 else ", or train.epochs."),
        )
    return _said("healthy", f"{use}, and unseen images score about as well as training images.", "")


def _said(state: str, reason: str, advice: str) -> dict[str, str]:
    return {"state": state, "reason": reason, "advice": advice}
