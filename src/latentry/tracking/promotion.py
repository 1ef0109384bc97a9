"""Decide which version holds an alias. When two cannot be compared, nothing moves unless a user forces it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from latentry.errors import UserError
from latentry.evaluation.selection import LossRule, Rule
from latentry.project import paths
from latentry.project.provenance import dvc_experiment
from latentry.tracking.mlflow_environment import ModelVersion
from latentry.tracking.registry import CHAMPION, WITHHELD_TAG, Registry, Scores, is_collapsed, protocols
from latentry.tracking.store_address import address

PULL_REQUEST_EVENTS = ("pull_request", "pull_request_target", "merge_group")  # GitHub's
PULL_REQUEST_VARIABLES = ("LATENTRY_PULL_REQUEST", "CI_MERGE_REQUEST_IID")  # for any CI, and GitLab's

# Scores a champion on the new validation images, or raises UserError with why it cannot. If it had to leave some
# images out, it also gives the new version's scores on the rest.
Rescore = Callable[[ModelVersion], tuple[Scores, Scores | None]]


@dataclass(frozen=True)
class Promotion:
    text: str
    champion: ModelVersion | None
    best: ModelVersion | None  # for later stages: the champion if it fits the protocol and the rule, or else the best


def reason_to_withhold(setting: str) -> str:
    """Say why this process may move no alias under this `registry.promote`, or return an empty string if it may."""
    if os.environ.get("GITHUB_EVENT_NAME") in PULL_REQUEST_EVENTS or any(map(os.environ.get, PULL_REQUEST_VARIABLES)):
        return "A pull request moves no alias"
    if setting == "never":
        return "registry.promote is never, so no alias moves"
    if setting == "auto" and dvc_experiment() and not address().is_own:
        return "A DVC experiment moves no alias on a shared server"
    return ""


def update_champion(
    registry: Registry, version: ModelVersion, protocol: str, scores: Scores, rule: Rule, rescore: Rescore, setting: str
) -> Promotion:
    """Record the `scores` of `version`, and make it the champion if it is known to be better and has not collapsed.

    `setting` is `registry.promote`. Where that keeps the alias in place, the text has the command that would move it.
    """
    withheld = reason_to_withhold(setting)
    if not withheld:
        registry.set_note("protocol", protocol)
    if not (withheld and protocols(version)):  # weights that were accepted earlier stay so
        registry.tag(version, WITHHELD_TAG, "true" if withheld else "false")
    registry.set_scores(version, protocol, scores)
    registry.add_rule(version, rule.tag)
    champion, lost = registry.holder(CHAMPION), ""
    if champion and not registry.has_files(champion):
        lost = f"The store has lost the files of version {champion.version}, which was the champion"
        if champion := None if withheld else _best_remaining(registry, champion, protocol):
            registry.move(CHAMPION, champion)
        lost += f", so the alias goes to version {champion.version}, the best that remains. " if champion else ". "
    command = paths.command(f"promote {registry.name}/{version.version}")
    force, collapsed = f"To promote it anyway: {command} --force", "It has collapsed, so it is not promoted"

    def kept(text: str, fits: bool = True) -> Promotion:
        return Promotion(
            lost + text, champion, champion if champion and fits else _best(registry, protocol, rule, 0, version)
        )

    def promoted(text: str, since: int) -> Promotion:
        if withheld:
            return Promotion(f"{lost}It would be {text}\n{withheld}. To promote it: {command}", champion, version)
        holder = _move_to_best(registry, version, protocol, rule, since)
        further = f"The champion is version {holder.version}, which is better still."
        return Promotion(lost + (f"It is {text}" if holder.version == version.version else further), holder, holder)

    if champion is None:
        if is_collapsed(version):
            return kept(f"{collapsed}, and there is no champion.\n{force}")
        return promoted("the first champion.", 0)
    if champion.version == version.version:
        return kept("It is the champion.")
    stays = f"The champion stays version {champion.version}"
    try:
        if rule.tag not in registry.rules(champion):
            raise UserError(f"it was selected by the {_rule(registry, champion)}, and this one by the {rule}")
        ours, theirs, where = _paired_scores(registry, version, champion, protocol, rule, rescore)
    except UserError as reason:
        text = f"{stays}, which cannot be compared with it: {str(reason).removesuffix('.')}."
        return kept(f"{collapsed + '. ' if is_collapsed(version) else ''}{text}\n{force}", fits=False)
    if is_collapsed(version):
        return kept(f"{collapsed}. {stays}.\n{force}")
    held = registry.note(f"held.{CHAMPION}", {})
    by_hand = held.get("version") == int(champion.version)
    if by_hand and int(version.version) <= held["through"]:
        return kept(f"{stays}, which was chosen by hand.")
    since = held["through"] if by_hand else int(champion.version)
    if is_collapsed(champion) and not by_hand:  # release 0.2.0 promoted by nats alone
        return promoted(f"the new champion, because version {champion.version} has collapsed.", since)
    if rule.score(ours) < rule.score(theirs):
        beaten = f"version {champion.version} ({rule.show(theirs)}{where})"
        return promoted(f"the new champion: {rule.show(ours)} beats {beaten}.", since)
    return kept(f"{stays} ({rule.show(theirs)}{where}); this one has {rule.show(ours)}.")


def _paired_scores(
    registry: Registry, version: ModelVersion, champion: ModelVersion, protocol: str, rule: Rule, rescore: Rescore
) -> tuple[Scores, Scores, str]:
    """Return both versions' scores on the same images, and a phrase for how the champion's were had, if afresh."""

    def stored(of: ModelVersion, key: str) -> Scores | None:
        scores = registry.scores(of, key)
        return scores if scores and rule.metric in scores else None

    ours, unseen = registry.scores(version, protocol) or {}, f"{protocol}.unseen-by-{champion.version}"
    if theirs := stored(champion, protocol):
        return ours, theirs, ""
    theirs, on_the_rest = stored(champion, unseen), stored(version, unseen)
    if not (theirs and on_the_rest):
        theirs, on_the_rest = rescore(champion)
    if on_the_rest is None:
        registry.set_scores(champion, protocol, theirs)
        same_images = champion.tags.get("validation_digest") == version.tags.get("validation_digest")
        return ours, theirs, ", scored again" if same_images else ", scored again on the new validation images"
    registry.set_scores(champion, unseen, theirs)
    registry.set_scores(version, unseen, on_the_rest)
    return on_the_rest, theirs, f", on the {theirs['images']:,} validation images that it was not trained on"


def _best(
    registry: Registry, protocol: str, rule: Rule, since: int = 0, current: ModelVersion | None = None
) -> ModelVersion | None:
    """Find the best version after `since` that was scored under `protocol`, has its files and has not collapsed.

    Of those that were withheld from promotion, only `current` counts.
    """
    scored = [
        (rule.score(scores), int(version.version), version)
        for version in registry.versions()
        if int(version.version) > since and not is_collapsed(version)
        if version.tags.get(WITHHELD_TAG) != "true" or (current and version.version == current.version)
        if rule.metric in (scores := registry.scores(version, protocol) or {})
    ]
    return next((version for *_, version in sorted(scored) if registry.has_files(version)), None)


def _best_remaining(registry: Registry, lost: ModelVersion, protocol: str) -> ModelVersion | None:
    """Find a successor, if possible under a protocol of the lost champion, whose users expect that kind of model."""
    for version in (lost, *registry.versions()):
        for shared in sorted(protocols(version), key=lambda key: (key != protocol, len(key))):
            if found := _best(registry, shared, _rule(registry, version)):
                return found
    return None


def _move_to_best(registry: Registry, version: ModelVersion, protocol: str, rule: Rule, since: int) -> ModelVersion:
    """Move the alias to `version`, and on to any better version after `since`.

    A server has no lock, so this move may have undone that of another machine, whose scores were there before it.
    """
    registry.move(CHAMPION, version)
    while (other := _best(registry, protocol, rule, since)) and rule.tag in registry.rules(other):
        if rule.score(registry.scores(other, protocol) or {}) >= rule.score(registry.scores(version, protocol) or {}):
            break
        registry.move(CHAMPION, version := other, remember=False)
    return version


def promote(registry: Registry, which: str, alias: str, force: bool) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,99}", alias, re.ASCII) or re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise UserError(f"{alias!r} cannot be an alias. Use a word such as champion, but not `latest` or `v1`.")
    version = registry.resolve(which)
    if not registry.has_files(version):
        raise UserError(f"The store has lost the files of {registry.name} version {version.version}. Choose another.")
    if objection := _objection(registry, version, registry.holder(alias)):
        if not force:
            raise UserError(f"Version {version.version} {objection}. Add --force to give it @{alias} all the same.")
        _hold(registry, alias, int(version.version))
    registry.tag(version, WITHHELD_TAG, "false")
    registry.move(alias, version)
    return f"{registry.name}@{alias} is version {version.version}."


def roll_back(registry: Registry, alias: str) -> str:
    if not (earlier := registry.earlier_holders(alias)):
        raise UserError(f"{registry.name}@{alias} has no earlier version to go back to.")
    last = earlier.pop()
    _hold(registry, alias, int(last.version))
    registry.move(alias, last, remember=False)
    registry.set_note(f"before.{alias}", [int(version.version) for version in earlier])
    return f"{registry.name}@{alias} is back at version {last.version}."


def _objection(registry: Registry, version: ModelVersion, holder: ModelVersion | None) -> str:
    """Say why `version` should not replace `holder`, by the latest protocol if `holder` has scores under it."""
    if holder and holder.version == version.version:
        return ""
    if is_collapsed(version):
        return "has collapsed"
    if holder is None or not registry.has_files(holder):
        return ""
    incomparable = f"cannot be compared with version {holder.version}"
    shared = [rule for rule in registry.rules(holder) if rule in registry.rules(version)]
    if not shared:
        return f"{incomparable}: they were selected by different rules"
    latest = registry.note("protocol", "")
    keys = sorted(protocols(holder), key=lambda key: (not key.startswith(latest), len(key)))
    if version.tags.get(WITHHELD_TAG) != "true":  # such a version's own protocol never became the latest
        keys = [key for key in keys if key.startswith(latest)] or keys
    for protocol in keys:
        ours, theirs = registry.scores(version, protocol), registry.scores(holder, protocol)
        rule = LossRule() if ours and "loss" in ours else Rule.from_tag(shared[-1])
        if ours and theirs and rule.metric in ours.keys() & theirs.keys():
            if rule.score(ours) <= rule.score(theirs) or is_collapsed(holder):
                return ""
            return f"is worse than version {holder.version}: {rule.show(ours)} against {rule.show(theirs)}"
    return f"{incomparable}: they were scored under different protocols, labels or code"


def _hold(registry: Registry, alias: str, chosen: int) -> None:
    """Note a choice made by hand, so that only a later version can replace it."""
    registry.set_note(f"held.{alias}", {"version": chosen, "through": int(registry.versions()[0].version)})


def _rule(registry: Registry, version: ModelVersion) -> Rule:
    """Return the rule by which `version` was last selected."""
    if any("loss" in (registry.scores(version, protocol) or {}) for protocol in protocols(version)):
        return LossRule()
    return Rule.from_tag([None, *registry.rules(version)][-1])
