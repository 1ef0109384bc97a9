"""Which version holds an alias. When two versions cannot be compared, nothing moves unless a user forces it."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from latentry.tracking import mlflow_environment  # noqa: F401

# isort: split
from mlflow.entities.model_registry import ModelVersion

from latentry.errors import UserError
from latentry.evaluation.selection import LossRule, Rule
from latentry.project import paths
from latentry.tracking.registry import CHAMPION, Registry, Scores, is_collapsed, protocols

# Scores a champion on the new validation images, or raises UserError with why it cannot. If it had to leave some
# images out, it also gives the new version's scores on the rest.
Rescore = Callable[[ModelVersion], tuple[Scores, Scores | None]]


@dataclass(frozen=True)
class Outcome:
    text: str
    champion: ModelVersion | None
    best: ModelVersion | None  # for later stages: the champion if it fits the protocol and the rule, or else the best


def update_champion(registry: Registry, version: ModelVersion, protocol: str, rule: Rule, rescore: Rescore) -> Outcome:
    """Make `version` the champion if it has not collapsed and is known to be better."""
    registry.set_note("protocol", protocol)
    registry.add_rule(version, rule.tag)
    champion, lost = registry.holder(CHAMPION), ""
    if champion and not registry.has_files(champion):
        lost = f"The store has lost the files of version {champion.version}, which was the champion"
        if champion := _best_remaining(registry, champion, protocol):
            registry.move(CHAMPION, champion)
        lost += f", so the alias goes to version {champion.version}, the best that remains. " if champion else ". "
    force = f"To promote it anyway: {paths.command(f'promote {registry.name}/{version.version} --force')}"
    collapsed = "It has collapsed, so it is not promoted"

    def outcome(text: str, holder: ModelVersion | None, fits: bool = True) -> Outcome:
        return Outcome(lost + text, holder, holder if holder and fits else _best(registry, protocol, rule))

    def promoted(text: str, since: int) -> Outcome:
        holder = _move_to_best(registry, version, protocol, rule, since)
        further = f"The champion is version {holder.version}, which is better still."
        return outcome(text if _same(holder, version) else further, holder)

    if champion is None:
        if is_collapsed(version):
            return outcome(f"{collapsed}, and there is no champion.\n{force}", None)
        return promoted("It is the first champion.", 0)
    if _same(champion, version):
        return outcome("It is the champion.", champion)
    stays = f"The champion stays version {champion.version}"
    try:
        if rule.tag not in registry.rules(champion):
            raise UserError(f"it was selected by the {_rule(registry, champion)}, and this one by the {rule}")
        ours, theirs, where = _paired_scores(registry, version, champion, protocol, rule, rescore)
    except UserError as reason:
        text = f"{stays}, which cannot be compared with it: {str(reason).removesuffix('.')}."
        return outcome(f"{collapsed + '. ' if is_collapsed(version) else ''}{text}\n{force}", champion, fits=False)
    if is_collapsed(version):
        return outcome(f"{collapsed}. {stays}.\n{force}", champion)
    held = registry.note(f"held.{CHAMPION}", {})
    by_hand = held.get("version") == int(champion.version)
    if by_hand and int(version.version) <= held["through"]:
        return outcome(f"{stays}, which was chosen by hand.", champion)
    since = held["through"] if by_hand else int(champion.version)
    if is_collapsed(champion) and not by_hand:  # release 0.2.0 promoted by nats alone
        return promoted(f"It is the new champion, because version {champion.version} has collapsed.", since)
    if rule.score(ours) < rule.score(theirs):
        beaten = f"version {champion.version} ({rule.show(theirs)}{where})"
        return promoted(f"It is the new champion: {rule.show(ours)} beats {beaten}.", since)
    return outcome(f"{stays} ({rule.show(theirs)}{where}); this one has {rule.show(ours)}.", champion)


def leave_champion(registry: Registry, version: ModelVersion) -> Outcome:
    """For a pull request. `version` gets no scores either, so that no later run promotes it before it is merged."""
    best = None if is_collapsed(version) else version
    return Outcome("A pull request moves no alias.", registry.holder(CHAMPION), best)


def _paired_scores(
    registry: Registry, version: ModelVersion, champion: ModelVersion, protocol: str, rule: Rule, rescore: Rescore
) -> tuple[Scores, Scores, str]:
    """The scores of both on the same images, and words for those images if they are not the champion's own."""

    def kept(of: ModelVersion, key: str) -> Scores | None:
        scores = registry.scores(of, key)
        return scores if scores and rule.metric in scores and rule.lasting else None

    ours, unseen = registry.scores(version, protocol) or {}, f"{protocol}.unseen-by-{champion.version}"
    if theirs := kept(champion, protocol):
        return ours, theirs, ""
    same_images = registry.scores(champion, protocol) is not None
    theirs, on_the_rest = kept(champion, unseen), kept(version, unseen)
    if not (theirs and on_the_rest):
        theirs, on_the_rest = rescore(champion)
    if on_the_rest is None:
        registry.set_scores(champion, protocol, theirs)
        return ours, theirs, "" if same_images else ", scored again on the new validation images"
    registry.set_scores(champion, unseen, theirs)
    registry.set_scores(version, unseen, on_the_rest)
    return on_the_rest, theirs, f", on the {theirs['images']:,} validation images that it was not trained on"


def _best(registry: Registry, protocol: str, rule: Rule, since: int = 0) -> ModelVersion | None:
    """Of the versions after `since` that were scored under `protocol`, have their files and have not collapsed."""
    scored = [
        (rule.score(scores), int(version.version), version)
        for version in registry.versions()
        if int(version.version) > since and not is_collapsed(version)
        if rule.metric in (scores := registry.scores(version, protocol) or {})
    ]
    return next((version for *_, version in sorted(scored) if registry.has_files(version)), None)


def _best_remaining(registry: Registry, lost: ModelVersion, protocol: str) -> ModelVersion | None:
    """Under a protocol of the lost champion's if any version shares one, since its users expect that kind of model."""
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
    registry.move(alias, version)
    return f"{registry.name}@{alias} is version {version.version}."


def roll_back(registry: Registry, alias: str) -> str:
    existing = {int(version.version): version for version in registry.versions()}
    earlier = [n for n in registry.note(f"before.{alias}", []) if n in existing and registry.has_files(existing[n])]
    if not earlier:
        raise UserError(f"{registry.name}@{alias} has no earlier version to go back to.")
    _hold(registry, alias, earlier[-1])
    registry.move(alias, existing[earlier[-1]], remember=False)
    registry.set_note(f"before.{alias}", earlier[:-1])
    return f"{registry.name}@{alias} is back at version {earlier[-1]}."


def _objection(registry: Registry, version: ModelVersion, holder: ModelVersion | None) -> str:
    """Why `version` should not replace `holder`, under the pipeline's latest protocol or else any that they share."""
    if holder and _same(holder, version):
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
    for protocol in sorted(protocols(holder), key=lambda key: (not key.startswith(latest), len(key))):
        ours, theirs = registry.scores(version, protocol), registry.scores(holder, protocol)
        rule = LossRule() if ours and "loss" in ours else Rule.from_tag(shared[-1])
        if ours and theirs and rule.metric in ours.keys() & theirs.keys():
            worse = rule.score(ours) > rule.score(theirs) and not is_collapsed(holder)
            return f"is worse than version {holder.version}: {rule.show(ours)} against {rule.show(theirs)}" * worse
    return f"{incomparable}: they were scored under different protocols"


def _hold(registry: Registry, alias: str, chosen: int) -> None:
    """The next `dvc repro` must not undo a choice made by hand. Only a later version may replace it."""
    registry.set_note(f"held.{alias}", {"version": chosen, "through": int(registry.versions()[0].version)})


def _rule(registry: Registry, version: ModelVersion) -> Rule:
    """The rule by which `version` was last selected."""
    if any("loss" in (registry.scores(version, protocol) or {}) for protocol in protocols(version)):
        return LossRule()
    return Rule.from_tag([None, *registry.rules(version)][-1])


def _same(one: ModelVersion, other: ModelVersion) -> bool:
    return str(one.version) == str(other.version)
