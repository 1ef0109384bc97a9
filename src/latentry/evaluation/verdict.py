"""Say in plain words what state a model is in, and which one param would change it. The test split has no say."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from latentry.config.combinations import check_components
from latentry.config.components import built_ins, find
from latentry.config.schema import PROBE, Params
from latentry.errors import UserError
from latentry.evaluation.protocol import magnitude
from latentry.evaluation.selection import IN_NATS, Rule
from latentry.evaluation.standings import LABELS, Standing, standings
from latentry.record import Record

COLLAPSED_KL = 1.0  # nats per image
LOOSE_KL_PER_UNIT = 3.0  # with beta below 1
LOOSE_MISMATCH = 0.25  # nats per unit, between the prior and a Gaussian fitted to the latents
OVERFIT_SHARE, OVERFIT_DB = 0.10, 1.0
STRONG_WEIGHT_DECAY = 1.5
# A learning rate that decays to 0 flattens the last few epochs of every run, so the fall is that of the second half.
FALLING_SHARE, STEEP_SHARE, KEPT_AT_END = 0.01, 0.20, 0.9
FULL_LATENT = 0.9  # the share of its units that are active, and their mean KL in nats
FEWEST_IMAGES = 30


class Advice(NamedTuple):
    param: str = ""
    text: str = ""  # with {} for the param


class Finding(NamedTuple):
    state: str
    reason: str
    advice: Advice = Advice()


MORE_IMAGES = Advice("data.source", "Add images to {}.")
BETA_OF_1 = Advice("objective.beta", "Raise {} to 1.")
LOWER_BETA, RAISE_BETA = Advice("objective.beta", "Lower {}."), Advice("objective.beta", "Raise {}.")


def is_collapsed(metrics: Mapping[str, float]) -> bool:
    return metrics["kl"] < COLLAPSED_KL or metrics["active_units"] == 0


def verdict(metrics: Mapping[str, Any], training: Record) -> dict[str, str]:
    """The gravest finding gives the state and the advice. The reason has every finding."""
    judge = _Judge(metrics, training)
    found = [judge.collapse()] if is_collapsed(metrics["validation"]) else list(judge.findings())
    if all(finding.state == "healthy" for finding in found):
        found.insert(0, judge.health())
    param, text = next((finding.advice for finding in found if finding.advice.param), Advice())
    caveat = " The search chose it, so change the values that the search tries." * (param in training.choice)
    reason = " ".join(finding.reason for finding in found)
    if training.params.get("train.init_from") and param.startswith("model."):
        caveat = " That needs a fresh start, without a parent."
    return {"state": found[0].state, "reason": reason, "advice": text.format(param) + caveat, "param": param}


@dataclass
class _Judge:
    """A model that its likelihood does not select is there to reconstruct, so its prior and bits are not judged."""

    metrics: Mapping[str, Any]
    training: Record

    def __post_init__(self) -> None:
        self.train, self.held = self.metrics["train"], self.metrics["validation"]
        self.rule, self.units = Rule(**self.metrics["selection"]), self.metrics["model"]["latent_units"]
        self.reconstructs, self.params = self.rule.metric not in ("neg_elbo", "nll"), self.training.params
        self.term = "reconstruction" if self.reconstructs else "neg_elbo"
        self.size = magnitude(self.train[self.term], self.metrics["protocol"])
        self.quantised = "codebook_use" in self.held  # no KL term acts on its encoder
        self.beta = 1 if self.quantised else self.params["objective.beta"]
        self.longer = Advice(self.training.tags.get("length_param", "train.epochs"), "Raise {} to train for longer.")
        active, kl = self.held["active_units"], self.held["kl"]
        self.use = f"{active:,} of {self.units:,} latent units are active and carry {kl:,.1f} nats"
        self.compared = [one for one in standings(self.metrics) if one.model is not None and self._counts(one)]
        self.rivals = [one for one in self.compared if not one.pretrained]
        self.with_references = self.rule.of_reconstructions and "references" in self.metrics
        # The curve is that of the metric that picks the weights, which the reconstruction term need not follow.
        self.by_metric = self.with_references and self.rule.metric not in IN_NATS
        self.curve_size = abs(self.held[self.rule.metric]) if self.by_metric else self.size

    def _counts(self, rival: Standing) -> bool:
        """The probe judges only a model that it selected, and then no other baseline does."""
        if PROBE in (rival.metric, self.rule.metric):
            return rival.metric == self.rule.metric
        return not (rival.is_cost and self.reconstructs)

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
        wins = f" It beats {' and '.join(one.label for one in self.rivals)}." if self.rivals else ""
        return Finding("healthy", f"{self.use}, and unseen images score about as well as training images.{wins}")

    def findings(self) -> Iterator[Finding]:
        """The gravest first."""
        lost = [one for one in self.rivals if one.loses]
        kl_to_blame = all(map(self._wins_without_kl, lost))
        if self.looseness and kl_to_blame:
            yield self.looseness
        if lost:
            losses = (
                f"{one.label} ({one.show(one.model)} {one.unit} against {one.show(one.baseline)})" for one in lost
            )
            yield Finding("worse than a baseline", f"It loses to {' and to '.join(losses)}.", self._to_catch_up(lost))
        if self.looseness and not kl_to_blame:
            yield self.looseness
        # With a wide model.pixel_scale, as beside an L1 loss, no gap would show in nats.
        term, sign = ("psnr", -1) if self.with_references else (self.term, 1)
        limit = OVERFIT_DB if self.with_references else OVERFIT_SHARE * self.size
        gap = sign * (self.held[term] - self.train[term])
        errors = [split[f"{term}_stderr"] or 0 for split in (self.train, self.held)]
        if gap > max(limit, 3 * sum(errors)):
            worse = f"score {gap:.1f} dB less" if self.with_references else f"cost {gap:,.1f} nats more"
            reason = f"Unseen images {worse} than training images, which it has partly memorised."
            yield Finding("overfitting", reason, self._against_overfitting())
        falling = f"The validation curve was still falling at the end: by {self.fall:,.1f} nats in the second half."
        if self.by_metric:
            falling = (
                f"Validation {self.rule.label} was still improving at the end: by {self.fall:.2g} in the second half."
            )
        if self.fall > STEEP_SHARE * self.curve_size:
            yield Finding("undertrained", falling, self.longer)
        if (count := self.held["images"]) < FEWEST_IMAGES or 2 * math.hypot(*errors) > limit:
            reason = f"Validation is too small to tell whether it overfits: {count:,} image{'s' * (count != 1)}."
            yield Finding("inconclusive", reason, MORE_IMAGES)
        if FALLING_SHARE * self.curve_size < self.fall <= STEEP_SHARE * self.curve_size:
            yield Finding("healthy", falling, self.longer)
        elif len(self.curve) == 1:
            yield Finding("healthy", "It was validated once, so its curve may still be falling.", self.longer)
        if self.with_references and (beside := [one for one in self.compared if one not in lost]):
            theirs = " and ".join(f"{one.show(one.baseline)} for {one.label}" for one in beside)
            ours = f"{LABELS.get(beside[0].metric, beside[0].metric)} is {beside[0].show(beside[0].model)}"
            yield Finding("healthy", f"Its validation {ours}, against {theirs}.")
        if self.held.get("seen_in_training", 0) is None:
            yield Finding("healthy", "Whether it was ever trained on the held-out images is unknown.")

    @cached_property
    def looseness(self) -> Finding | None:
        if not self.rule.allows(self.held):
            reason = f"The KL is over its budget of {self.rule.kl_budget:,g} nats: {self.use}."
            advice = Advice("selection.kl_budget", "Raise {}.") if self.quantised else RAISE_BETA
            return Finding("barely regularised", reason, advice)
        if self.reconstructs:
            return None
        loose = self.beta < 1 and self.held["kl"] / self.held["active_units"] > LOOSE_KL_PER_UNIT
        if not (loose or self.held.get("prior_mismatch", 0) / self.units > LOOSE_MISMATCH):
            return None
        reason = f"The latents do not fill the prior, so prior samples will be poor: {self.use}."
        advice = BETA_OF_1 if self.beta < 1 else self.longer
        return Finding("barely regularised", reason, advice)

    @cached_property
    def curve(self) -> list[tuple[float, float]]:
        """Progress and the validation metric, after the KL warm-up."""
        epochs = (epoch for epoch in self.training.curves if epoch["settled"])
        key, sign = (self.rule.metric, self.rule.sign) if self.by_metric else (self.term, 1)
        return [(epoch["progress"], sign * epoch[f"validation_{key}"]) for epoch in epochs]

    @cached_property
    def peaked(self) -> bool:
        """Whether validation was best well before the end."""
        return bool(self.curve) and min(self.curve, key=lambda point: point[1])[0] < KEPT_AT_END

    @cached_property
    def fall(self) -> float:
        """From the middle of the run, or from the end of a longer warm-up."""
        if self.peaked or len(self.curve) < 2:
            return 0.0
        middle = min(self.curve[:-1], key=lambda point: abs(point[0] - 0.5))
        return middle[1] - min(value for _, value in self.curve)

    def _wins_without_kl(self, lost: Standing) -> bool:
        return lost.is_cost and self.held["reconstruction"] * (lost.model or 0) < lost.baseline * self.held["neg_elbo"]

    def _to_catch_up(self, lost: list[Standing]) -> Advice:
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

    def _hierarchy(self) -> str | None:
        """A network with a hierarchy of its own, if the model has none and nothing else need change for it."""
        if not find("network", self.params["model.network"]).own_posterior:
            name = next(name for name, cls in built_ins("network").items() if cls.own_posterior)
            values = {key: value for key, value in self.params.items() if key.startswith(("model.", "objective."))}
            with suppress(UserError):
                check_components(Params().replace(values | {"data.pixels": "levels", "model.network": name}))
                return name
        return None

    def _against_overfitting(self) -> Advice:
        """A shorter run would not help: the weights that are kept are already those from before the curve turned."""
        if self.params["train.weight_decay"] >= STRONG_WEIGHT_DECAY:
            return MORE_IMAGES
        return Advice("train.weight_decay", f"Raise {{}} to {STRONG_WEIGHT_DECAY:g}. More images would help far more.")
