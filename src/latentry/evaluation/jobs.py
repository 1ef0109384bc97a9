"""Say in plain words how well a model does each job that it is meant for, on validation images."""

from collections.abc import Mapping, Sequence
from typing import Any

from latentry.config.schema import PROBE
from latentry.evaluation.comparisons import FLOOR, Comparison, comparisons
from latentry.evaluation.selection import Rule, is_copying
from latentry.metrics.description import describe

# Shares of the KID of a Gaussian fitted to PCA, below which samples are near real images, and above which far.
NEAR_SHARE, FAR_SHARE = 0.25, 0.45
UNEVEN = 1.5  # times PCA's components, past which a latent is too much larger for a fair comparison


def purpose(metrics: Mapping[str, Any]) -> str:
    """Return what the model is judged by: its likelihood, reconstructions, samples or embeddings."""
    judged = describe(metrics, Rule(**metrics["selection"]).metric).judges
    return "samples" if judged == "likelihood" and metrics["model"].get("sampler") else judged


def jobs(metrics: Mapping[str, Any], for_likelihoods: bool) -> dict[str, str]:
    """Return a sentence or two for each job. A model that is only `for_likelihoods` says what it is not for."""
    compared = [one for one in comparisons(metrics) if one.model is not None]
    lines = {
        "reconstruct": _reconstruct(metrics, compared),
        "sample": _sample(metrics, compared),
        "embed": _embed(metrics, compared),
        "compress": _compress(compared),
    }
    meant = {
        "likelihood": list(lines),
        "samples": ["reconstruct", "sample", "embed"],
        "embeddings": ["embed", "reconstruct"],
        "reconstructions": ["reconstruct", "sample"] if "sample_kid" in metrics["validation"] else ["reconstruct"],
    }[purpose(metrics)]
    if for_likelihoods:
        meant = ["compress", "reconstruct", "sample"]
        lines["sample"] = (
            "This model is for likelihoods. For samples, interpolations and embeddings, use the recipe `folder`. "
            f"{lines['sample']}"
        )
    return {job: lines[job] for job in meant}


def is_even(metrics: Mapping[str, Any], one: Comparison) -> bool:
    """Tell whether a baseline of reconstructions keeps about as many values of an image as the model does."""
    if one.description.judges != "reconstructions":
        return True
    return metrics["validation"]["active_units"] <= UNEVEN * one.components


def sample_share(compared: Sequence[Comparison]) -> float | None:
    """Return the KID of the model's samples as a share of the Gaussian's, unless that is too small to divide by."""
    for one in compared:
        if one.name == "pca_gaussian" and one.model is not None and one.baseline > 2 * (one.stderr or 0):
            return one.model / one.baseline
    return None


def _against(one: Comparison) -> str:
    standing = "Better than" if one.wins else "Worse than" if one.loses else "Level with"
    return f"{standing} {one.label} on validation images: {one.values}."


def _reconstruct(metrics: Mapping[str, Any], compared: Sequence[Comparison]) -> str:
    held, said = metrics["validation"], []
    for one in compared:
        if one.description.judges == "reconstructions":
            said.append(_against(one))
            if not is_even(metrics, one):
                sizes = f"{held['active_units']:,} values of an image, against {one.components:,}"
                said.append(f"That is not like with like: the model keeps {sizes}.")
            elif one.loses and purpose(metrics) == "samples":
                said.append("It is trained for samples, so expect a likeness of an image and not a faithful copy.")
        elif one.name == "independent_pixels":
            costs = f"{held['reconstruction']:,.1f} nats, where independent pixels cost {one.baseline:,.1f}"
            said.append(f"Given its latent, a validation image costs {costs}.")
    return " ".join(said) or "Not scored, since this model samples its pixels."


def _sample(metrics: Mapping[str, Any], compared: Sequence[Comparison]) -> str:
    held, by_name = metrics["validation"], {one.name: one for one in compared}
    if not (gaussian := by_name.get("pca_gaussian")):
        return "Samples were not scored, so look at them before you rely on them."
    floor = by_name[FLOOR]
    numbers = (
        f"Their KID to validation images is {gaussian.show(gaussian.model)}, where real images score "
        f"{gaussian.show(floor.baseline)} and {gaussian.label} scores {gaussian.show(gaussian.baseline)}."
    )
    distance = f"{held['nearest_ratio']:.2f} times as far from the nearest training image as validation images are"
    if is_copying(held):
        return f"Samples are near copies of training images: they are {distance}. {numbers}"
    if (share := sample_share(compared)) is None:
        quality = "KID cannot tell these images from a Gaussian's, so judge the samples by eye."
    elif share > FAR_SHARE:
        quality = "Samples are far from real images: expect blobs of the right colours."
    elif share > NEAR_SHARE:
        quality = "Samples are a rough likeness of real images: expect many to be malformed, or blobs."
    else:
        quality = "Samples are near real images, and are not copies."
    return f"{quality} {numbers}"


def _embed(metrics: Mapping[str, Any], compared: Sequence[Comparison]) -> str:
    if metrics["protocol"].get("conditional"):
        return "Not scored. The encoder is given the class, which can leak into an embedding."
    if not (scored := [one for one in compared if one.name == "pca_probe"]):
        return "Not scored, since that needs images of two classes or more."
    probe, *others = sorted(scored, key=lambda one: one.metric != PROBE)
    said = [_against(probe)]
    for one in others:
        values = f"{one.show(one.model)} against {one.show(one.baseline)}"
        standing = "better" if one.wins else "worse" if one.loses else "level"
        said.append(f"The {one.description.in_sentence} is {standing}: {values}.")
    return " ".join(said)


def _compress(compared: Sequence[Comparison]) -> str:
    if costs := [one for one in compared if one.is_cost]:
        return _against(min(costs, key=lambda one: one.baseline))
    return "Not scored. That needs a likelihood of discrete levels, and grey or RGB images for the codecs."
