"""Find the params that tell the runs of an experiment apart, and name a run by them."""

from collections.abc import Mapping, Sequence

from latentry.record import Record, describe

MAX_NAMED = 2
USUALLY_NAMED = ("model.latent_size", "objective.beta", "denoiser.width", "denoiser.steps")
FINGERPRINTS = {"data": "data_fingerprint", "code": "own_code_fingerprint", "latentry": "code_fingerprint"}


def varying(params: Sequence[Mapping[str, str]]) -> list[str]:
    """List the params that have several values. A run that lacks one, such as another component's, gives it none."""
    names = dict.fromkeys(name for values in params for name in values)
    return sorted(name for name in names if len({values[name] for values in params if name in values}) > 1)


def distinct_name(record: Record, first: Mapping[str, str], last: Mapping[str, str]) -> str:
    """Name a run by what differs from its stage's first run, with what changed since the last run in front.

    Both are given as their params and tags together. New code is named only if nothing else changed, and a run that
    differs in nothing is named by USUALLY_NAMED.
    """
    own = {name: str(value) for name, value in record.params.items()} | record.tags
    shown = record.params | {key: record.tags.get(tag, "")[:6] for key, tag in FINGERPRINTS.items()}

    def changed(other: Mapping[str, str], names: Sequence[str]) -> list[str]:
        keys = {name: FINGERPRINTS.get(name, name) for name in names}
        return [name for name, key in keys.items() if key in other and other[key] != own.get(key)]

    names = [*record.params, "data"]
    recent = changed(last, names)
    differing = sorted(changed(first, names), key=lambda name: name not in recent)
    if not (recent and differing):
        differing += changed(last if differing else first, ["code", "latentry"])
    differing = differing or [name for name in USUALLY_NAMED if name in shown]
    name = f"{record.name.partition(':')[0]}: {describe({name: shown[name] for name in differing[:MAX_NAMED]})}"
    return f"{name} +{len(differing) - MAX_NAMED}" if len(differing) > MAX_NAMED else name
