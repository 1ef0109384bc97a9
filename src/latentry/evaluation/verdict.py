"""Say in plain words what state a model is in, and which one param would change it. The test split has no say."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from latentry.config.combinations import check_components
from latentry.config.components import built_ins, find
from latentry.config.schema import Params
from latentry.errors import UserError
from latentry.evaluation.comparisons import Comparison, comparisons
from latentry.evaluation.jobs import FAR_SHARE, NEAR_SHARE, is_even, jobs, purpose, sample_share
from latentry.evaluation.protocol import magnitude
from latentry.evaluation.selection import IN_NATS, Rule, is_copying
from latentry.metrics.description import describe
from latentry.record import Record

COLLAPSED_KL = 1.0  # nats per image
LOOSE_KL_PER_UNIT = 3.0  # with beta below 1
LOOSE_MISMATCH = 0.25  # nats per unit, between the prior and a Gaussian fitted to the latents
OVERFIT_SHARE, OVERFIT_DB = 0.10, 1.0
STRONG_WEIGHT_DECAY = 1.5
# A learning rate that decays to 0 flattens the last few epochs of every run, so the fall is that of the second half.
FALLING_SHARE, STEEP_SHARE, KEPT_AT_END = 0.01, 0.20, 0.9
FULL_LATENT = 0.9  # the share of its units that are active, and their mean KL in nats
MIN_VALIDATION_IMAGES = 30


class Advice(NamedTuple):
    param: str = ""
    text: str = ""  # with {} for the param


class Finding(NamedTuple):
    state: str
    reason: str
    advice: Advice = Advice()


MORE_IMAGES = Advice("data.source", "Add images to {}.")
MORE_OF_ONE_KIND = Advice("data.source", "Give {} more images, or only those of one kind.")
BETA_OF_1 = Advice("objective.beta", "Raise {} to 1.")
LOWER_BETA, RAISE_BETA = Advice("objective.beta", "Lower {}."), Advice("objective.beta", "Raise {}.")


def is_collapsed(metrics: Mapping[str, float]) -> bool:
    return metrics["kl"] < COLLAPSED_KL or metrics["active_units"] == 0


def verdict(metrics: Mapping[str, Any], training: Record) -> dict[str, Any]:
    """Judge a model. The gravest finding gives the state and the advice, and the reason has every finding."""
    judge = _Judge(metrics, training)
    found = [judge.collapse()] if is_collapsed(metrics["validation"]) else list(judge.findings())
    if diverged := training.tags.get("diverged"):
        found.insert(0, Finding("diverged", diverged))
    if all(finding.state == "healthy" for finding in found):
        found.insert(0, judge.health())
    # A run that diverged has its own advice in its reason, and any other would be about the damage.
    param, text = next((finding.advice for finding in found if finding.advice.param and not diverged), Advice())
    caveat = " It is searched, so change the values that the search tries." if param in training.choice else ""
    reason = " ".join(finding.reason for finding in found)
    if training.params.get("train.init_from") and param.startswith("model."):
        caveat = " That needs a fresh start, without a parent."
    return {
        "state": found[0].state,
        "reason": reason,
        "jobs": jobs(metrics, judge.has_own_hierarchy),
        "advice": text.format(param) + caveat,
        "param": param,
    }


@dataclass
class _Judge:
    """Judge a model by its purpose. Its prior and its bits count only if that is its likelihood."""

    metrics: Mapping[str, Any]
    training: Record

    def __post_init__(self) -> None:
        self.train, self.held = self.metrics["train"], self.metrics["validation"]
        self.rule, self.units = Rule(**self.metrics["selection"]), self.metrics["model"]["latent_units"]
        self.purpose, self.params = purpose(self.metrics), self.training.params
        self.by_samples = self.purpose == "samples" and self.rule.metric not in IN_NATS
        self.term = "neg_elbo" if self.rule.metric in ("neg_elbo", "nll") else "reconstruction"
        self.size = magnitude(self.train[self.term], self.metrics["protocol"])
        self.quantised = "codebook_use" in self.held  # no KL term acts on its encoder
        self.beta = 1 if self.quantised else self.params["objective.beta"]
        self.longer = Advice(self.training.tags.get("length_param", "train.epochs"), "Raise {} to train for longer.")
        active, kl = self.held["active_units"], self.held["kl"]
        self.use = f"{active:,} of {self.units:,} latent units are active and carry {kl:,.1f} nats per validation image"
        self.compared = [one for one in comparisons(self.metrics) if one.model is not None and self._counts(one)]
        self.rivals = [one for one in self.compared if one.is_rival]
        self.with_references = self.purpose == "reconstructions" and "references" in self.metrics
        # The curve is that of the metric that picks the weights, which the reconstruction term need not follow.
        self.by_metric = self.by_samples or (self.with_references and self.rule.metric not in IN_NATS)
        self.curve_size = abs(self.held[self.rule.metric]) if self.by_metric else self.size

    def _counts(self, rival: Comparison) -> bool:
        """Tell whether a baseline bears on the model's purpose. Sharp samples are worth some PSNR, for instance."""
        if self.by_samples or self.purpose == "embeddings":
            return rival.metric == self.rule.metric
        return rival.description.judges in (self.purpose, "reconstructions")

    def collapse(self) -> Finding:
        if self.quantised:
            reason = f"All images get the same codes, with {self.held['codebook_use']:.0%} of the codebook in use."
            return Finding("collapsed", reason, self.longer)
        advice = LOWER_BETA if self.beta > 1 else self.longer
        if self.beta <= 1 and self.params.get("model.pixelcnn"):
            advice = Advice("objective.free_bits", f"Raise {{}} to {self.params['objective.free_bits'] + 0.5:g}.")
            if self.params["objective.bound"] == "iwae":  # which has no KL term for free bits
                advice = Advice("model.pixelcnn", "Set {} to 0.")
        reason = f"The decoder ignores its latent, so a reconstruction says nothing of its image: {self.use}."
        return Finding("collapsed", reason, advice)

    def health(self) -> Finding:
        if self.with_references:
            return Finding("healthy", "Unseen images score about as well as training images.")
        beaten = " and ".join(one.label for one in self.rivals if one.wins and is_even(self.metrics, one))
        wins = f" It beats {beaten}." if beaten else ""
        if self.by_samples:
            return Finding("healthy", f"{self.use}.{wins}")
        return Finding("healthy", f"{self.use}, and unseen images score about as well as training images.{wins}")

    def findings(self) -> Iterator[Finding]:
        """Yield what is wrong or worth knowing, the gravest first."""
        if is_copying(self.held):
            yield Finding("copying", "Its samples are near copies of training images.", MORE_IMAGES)
        lost = [one for one in self.rivals if one.loses]
        kl_to_blame = all(map(self._wins_without_kl, lost))
        if self.looseness and kl_to_blame:
            yield self.looseness
        if lost:
            losses = " and to ".join(f"{one.label} ({one.values})" for one in lost)
            yield Finding(
                "worse than a baseline", f"On validation images it loses to {losses}.", self._to_catch_up(lost)
            )
        if self.looseness and not kl_to_blame:
            yield self.looseness
        yield from self._of_samples() if self.by_samples else self._of_training()
        if self.with_references and (beside := [one for one in self.compared if one not in lost]):
            theirs = " and ".join(f"{one.show(one.baseline)} for {one.label}" for one in beside)
            ours = f"{beside[0].description.in_sentence} is {beside[0].show(beside[0].model)}"
            yield Finding("healthy", f"On {beside[0].images:,} validation images, its {ours}, against {theirs}.")
        if self.held.get("seen_in_training", 0) is None:
            yield Finding("healthy", "Whether it was ever trained on the held-out images is unknown.")

    def _of_samples(self) -> Iterator[Finding]:
        """Yield the findings of a model that its samples select. It overfits only if it copies."""
        improving = self.fall > 2 * (self.held[f"{self.rule.metric}_stderr"] or 0)
        share = sample_share(self.compared) or 0
        if share > FAR_SHARE:
            reason = "Its samples are far from real images, as they are if those are too varied or too few for it."
            yield Finding("poor samples", reason, self.longer if improving else MORE_OF_ONE_KIND)
        elif share > NEAR_SHARE:
            yield Finding("rough samples", "Its samples are only a rough likeness of real images.", self.longer)
        if self.held["images"] < MIN_VALIDATION_IMAGES:
            reason = f"Validation has too few images to judge samples by: {self.held['images']}."
            yield Finding("inconclusive", reason, MORE_IMAGES)
        if improving:
            yield Finding("healthy", "Its samples were still improving in the last quarter of the run.", self.longer)

    def _of_training(self) -> Iterator[Finding]:
        """Yield what the curve and the gap from training to validation show."""
        # With a wide model.pixel_scale, as beside an L1 loss, no gap would show in nats.
        term, sign = ("psnr", -1) if self.with_references else (self.term, 1)
        limit = OVERFIT_DB if self.with_references else OVERFIT_SHARE * self.size
        gap = sign * (self.held[term] - self.train[term])
        errors = [split[f"{term}_stderr"] or 0 for split in (self.train, self.held)]
        if gap > max(limit, 3 * sum(errors)):
            worse = f"score {gap:.1f} dB less" if self.with_references else f"cost {gap:,.1f} nats more"
            reason = f"Unseen images {worse} than training images, which it has partly memorised."
            yield Finding("overfitting", reason, self._against_overfitting())
        when = f"in the last {1 - self.ending[0][0] if self.ending else 0:.0%} of the run"
        falling = f"The validation curve was still falling at the end: by {self.fall:,.1f} nats {when}."
        if self.by_metric:
            label = describe(self.metrics, self.rule.metric).in_sentence
            falling = f"Validation {label} was still improving at the end: by {self.fall:.2g} {when}."
        if self.fall > STEEP_SHARE * self.curve_size:
            yield Finding("undertrained", falling, self.longer)
        if (count := self.held["images"]) < MIN_VALIDATION_IMAGES or 2 * math.hypot(*errors) > limit:
            reason = f"Validation has too few images to tell whether it overfits: {count:,}."
            yield Finding("inconclusive", reason, MORE_IMAGES)
        if FALLING_SHARE * self.curve_size < self.fall <= STEEP_SHARE * self.curve_size:
            yield Finding("healthy", falling, self.longer)
        elif len(self.curve) == 1:
            yield Finding("healthy", "It was validated once, so its curve may still be falling.", self.longer)

    @cached_property
    def looseness(self) -> Finding | None:
        if not self.rule.within_budget(self.held):
            reason = f"The KL is over its budget of {self.rule.kl_budget:,g} nats: {self.use}."
            advice = Advice("selection.kl_budget", "Raise {}.") if self.quantised else RAISE_BETA
            return Finding("barely regularised", reason, advice)
        if self.purpose != "likelihood":
            return None
        loose = self.beta < 1 and self.held["kl"] / self.held["active_units"] > LOOSE_KL_PER_UNIT
        if not (loose or self.held.get("prior_mismatch", 0) / self.units > LOOSE_MISMATCH):
            return None
        reason = f"The latents do not fill the prior, so prior samples will be poor: {self.use}."
        advice = BETA_OF_1 if self.beta < 1 else self.longer
        return Finding("barely regularised", reason, advice)

    @cached_property
    def curve(self) -> list[tuple[float, float]]:
        """Return the progress and the validation metric of each epoch after the KL warm-up."""
        epochs = (epoch for epoch in self.training.curves if epoch["settled"])
        key, sign = (self.rule.metric, self.rule.sign) if self.by_metric else (self.term, 1)
        return [(epoch["progress"], sign * epoch[f"validation_{key}"]) for epoch in epochs]

    @cached_property
    def peaked(self) -> bool:
        """Tell whether validation was best well before the end."""
        return bool(self.curve) and min(self.curve, key=lambda point: point[1])[0] < KEPT_AT_END

    @cached_property
    def ending(self) -> list[tuple[float, float]]:
        """Return the curve's second half, or what follows a longer warm-up or a loss term's late start.

        Samples get the last quarter, since a discriminator that starts late makes every run's fall steeply.
        """
        before = max((epoch["progress"] for epoch in self.training.curves if _awaits_a_term(epoch)), default=0)
        curve = [point for point in self.curve if point[0] > before]
        if len(curve) < 2:
            return curve
        middle = min(curve[:-1], key=lambda point: abs(point[0] - (0.75 if self.by_samples else 0.5)))
        return curve[curve.index(middle) :]

    @cached_property
    def fall(self) -> float:
        """Return how far the curve fell over its `ending`."""
        return 0.0 if self.peaked or not self.ending else self.ending[0][1] - min(value for _, value in self.ending)

    def _wins_without_kl(self, lost: Comparison) -> bool:
        return lost.is_cost and self.held["reconstruction"] * (lost.model or 0) < lost.baseline * self.held["neg_elbo"]

    def _to_catch_up(self, lost: list[Comparison]) -> Advice:
        if self.by_samples:  # whose beta is not 1 to begin with
            return self.longer
        if self.beta > 1:
            return LOWER_BETA
        if self.beta < 1 and all(map(self._wins_without_kl, lost)):
            return BETA_OF_1
        if any(one.metric == "bits_per_dim" for one in lost) and (network := self._hierarchy()):
            return Advice("model.network", f"Set {{}} to {network}, a spatial hierarchy.")
        if self.fall > STEEP_SHARE * self.curve_size or len(self.curve) < 2:
            return self.longer
        if self.peaked and self.curve[-1][1] - min(value for _, value in self.curve) > FALLING_SHARE * self.curve_size:
            return MORE_IMAGES
        # PCA's size follows the latent's, so a wider latent is no way to pass it.
        full = min(self.held["active_units"], self.held["kl"]) >= FULL_LATENT * self.units
        if full and any(one.is_cost for one in lost):
            return Advice("model.latent_size", "Raise {}: the latent is full.")
        if self.fall > FALLING_SHARE * self.curve_size or "model.width" not in self.params:
            return self.longer
        return Advice("model.width", "Raise {}.")

    @property
    def has_own_hierarchy(self) -> bool:
        return self.purpose == "likelihood" and bool(find("network", self.params["model.network"]).own_posterior)

    def _hierarchy(self) -> str | None:
        """Name a network with a hierarchy of its own, if the model has none and nothing else need change for it."""
        if not self.has_own_hierarchy:
            name = next(name for name, cls in built_ins("network").items() if cls.own_posterior)
            values = {key: value for key, value in self.params.items() if key.startswith(("model.", "objective."))}
            with suppress(UserError):
                check_components(Params().replace(values | {"data.pixels": "levels", "model.network": name}))
                return name
        return None

    def _against_overfitting(self) -> Advice:
        """Advise against overfitting. A shorter run would not help, as the weights of the best epoch are kept."""
        if self.params["train.weight_decay"] >= STRONG_WEIGHT_DECAY:
            return MORE_IMAGES
        return Advice("train.weight_decay", f"Raise {{}} to {STRONG_WEIGHT_DECAY:g}. More images would help far more.")


def _awaits_a_term(epoch: Mapping[str, Any]) -> bool:
    """Tell whether a loss term had yet to start when this epoch ended."""
    return any(name.endswith("_started") and not value for name, value in epoch.items())
