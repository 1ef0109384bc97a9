"""Who holds an alias: the pipeline's own challenge, and moves by hand."""

import re
from collections.abc import Callable

from mlflow.entities.model_registry import ModelVersion

from latentry.errors import UserError
from latentry.evaluation.selection import LossRule, Rule
from latentry.integrations.registry import CHAMPION, Registry, Scores


def challenge(
    registry: Registry, version: ModelVersion, protocol: str, rule: Rule, rescore: Callable[[ModelVersion], Scores]
) -> str:
    """Give `version` the champion's alias if it is better, and say what happened.

    `rescore` scores a champion that has no score under `protocol`, or raises UserError with why it cannot.
    """
    registry.set_note("protocol", protocol)
    registry.set_note("kl_budget", rule.kl_budget)
    champion = registry.holder(CHAMPION)
    if champion is None:
        return _crown(registry, version, protocol, rule, 0) or "It is the first champion."
    if str(champion.version) == str(version.version):
        return "It is the champion."
    rival, again = f"version {champion.version}", ""
    try:
        if not registry.has_files(champion):
            raise UserError("the store has lost its files")
        if (theirs := registry.scores(champion, protocol)) is None:
            registry.set_scores(champion, protocol, theirs := rescore(champion))
            again = ", scored again on the new validation images"
    except UserError as reason:
        registry.move(CHAMPION, version)
        return f"It takes over as champion, because {rival} cannot be scored on this validation split: {reason}."
    held = registry.note(f"held.{CHAMPION}", {})
    by_hand = held.get("protocol") == protocol and held.get("version") == int(champion.version)
    if by_hand and int(version.version) <= held["through"]:
        return f"The champion stays {rival}, which was chosen by hand."
    ours = registry.scores(version, protocol) or {}
    if rule.score(ours) < rule.score(theirs):
        outcome = f"It is the new champion: {rule.show(ours)} beats {rival} ({rule.show(theirs)}{again})."
        return (
            _crown(registry, version, protocol, rule, held["through"] if by_hand else int(champion.version)) or outcome
        )
    return f"The champion stays {rival} ({rule.show(theirs)}{again}); this one has {rule.show(ours)}."


def _crown(registry: Registry, version: ModelVersion, protocol: str, rule: Rule, since: int) -> str:
    """Move the alias to `version`, and on to any better version after `since`. It says so if there was one.

    A server has no lock, so this move may have undone that of another machine, whose scores were there before it.
    """
    best, moved = version, False
    while True:
        registry.move(CHAMPION, best, remember=not moved)
        own = rule.score(registry.scores(best, protocol) or {})
        later = ((v, registry.scores(v, protocol)) for v in registry.versions() if int(v.version) > since)
        better = next((v for v, found in later if found and rule.score(found) < own and registry.has_files(v)), None)
        if better is None:
            return f"The champion is version {best.version}, which is better still." if moved else ""
        best, moved = better, True


def promote(registry: Registry, which: str, alias: str, force: bool) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,99}", alias, re.ASCII) or re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise UserError(f"{alias!r} cannot be an alias. Use a word such as champion, but not `latest` or `v1`.")
    version, holder = registry.resolve(which), registry.holder(alias)
    if holder and str(holder.version) != str(version.version) and (objection := _object(registry, version, holder)):
        if not force:
            raise UserError(f"Version {version.version} {objection}. Add --force to give it @{alias} all the same.")
        _hold(registry, alias, int(version.version))
    registry.move(alias, version)
    return f"{registry.name}@{alias} is version {version.version}."


def roll_back(registry: Registry, alias: str) -> str:
    existing = {int(version.version) for version in registry.versions()}
    earlier = [number for number in registry.note(f"before.{alias}", []) if number in existing]
    if not earlier:
        raise UserError(f"{registry.name}@{alias} has no earlier version to go back to.")
    _hold(registry, alias, earlier[-1])
    registry.move(alias, registry.resolve(str(earlier[-1])), remember=False)
    registry.set_note(f"before.{alias}", earlier[:-1])
    return f"{registry.name}@{alias} is back at version {earlier[-1]}."


def _object(registry: Registry, version: ModelVersion, holder: ModelVersion) -> str:
    """Why `version` should not replace `holder`, under the pipeline's latest protocol or else any that they share."""
    theirs_under = [tag.removeprefix("scores.") for tag in holder.tags if tag.startswith("scores.")]
    for protocol in (registry.note("protocol"), *theirs_under):
        ours, theirs = registry.scores(version, protocol), registry.scores(holder, protocol)
        if ours and theirs:
            rule = LossRule() if "loss" in ours else Rule(registry.note("kl_budget"))
            worse = rule.score(ours) > rule.score(theirs)
            return f"is worse than version {holder.version}: {rule.show(ours)} against {rule.show(theirs)}" * worse
    return f"cannot be compared with version {holder.version}: they were scored under different protocols"


def _hold(registry: Registry, alias: str, chosen: int) -> None:
    """The next `dvc repro` must not undo a choice made by hand. Only a later version may challenge it."""
    newest = int(registry.versions()[0].version)
    registry.set_note(f"held.{alias}", {"version": chosen, "through": newest, "protocol": registry.note("protocol")})
