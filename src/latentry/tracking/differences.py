"""What tells the runs of an experiment apart."""

from collections.abc import Mapping, Sequence

from latentry.record import Record, describe

MOST_NAMED = 4
FINGERPRINTS = {"data": "data_fingerprint", "code": "code_fingerprint"}


def varying(params: Sequence[Mapping[str, str]]) -> list[str]:
    """The params that have several values. One that a run lacks, such as another component's option, is no value."""
    names = dict.fromkeys(name for values in params for name in values)
    return sorted(name for name in names if len({values[name] for values in params if name in values}) > 1)


def distinct_name(record: Record, first: Mapping[str, str], last: Mapping[str, str]) -> str:
    """By what differs from the stage's first run, with what changed since its last run in front.

    Both are given as their params and tags together. New code is named only if nothing else changed.
    """
    own = {name: str(value) for name, value in record.params.items()} | record.tags
    shown = record.params | {key: record.tags.get(tag, "")[:6] for key, tag in FINGERPRINTS.items()}

    def changed(other: Mapping[str, str], names: Sequence[str]) -> list[str]:
        return [name for name in names if other.get(key := FINGERPRINTS.get(name, name), own.get(key)) != own.get(key)]

    names = [*record.params, "data"]
    recent = changed(last, names)
    differing = sorted(changed(first, names), key=lambda name: name not in recent)
    if not (recent and differing):
        differing += changed(last if differing else first, ["code"])
    if not differing:
        return record.name
    more = f" and {len(differing) - MOST_NAMED} more" * (len(differing) > MOST_NAMED)
    return f"{record.name.partition(':')[0]}: {describe({name: shown[name] for name in differing[:MOST_NAMED]})}{more}"
