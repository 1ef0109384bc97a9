"""Keep the images of one patient, tile or video in one split."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from latentry.data.source import SPLITS, Source, draw_split

FIX = "If the column does not name groups, set data.columns to {group: null}."


def with_groups(source: Source, images: Iterable[tuple[str, str]]) -> Source:
    """Add groups to a source, from each image's group and given split. Either is empty where there is none.

    A group's name draws its split, so new images move no group. If that leaves a split empty, one group fills it.
    """
    splits: dict[str, str] = {}
    ambiguity, ungrouped = "", 0
    for group, split in images:
        ungrouped += not (group or split)
        if group and splits.setdefault(group, split) != split:
            both = " and ".join(sorted(one or "train" for one in (splits[group], split)))
            ambiguity = f"the group {group!r} has images in {both}. Move them to one split. {FIX}"
    numbers = {group: int.from_bytes(hashlib.sha256(ascii(group).encode()).digest()[:8]) for group in splits}
    free = sorted((group for group, split in splits.items() if not split), key=numbers.__getitem__)
    drawn = [split for split in SPLITS if split not in source.given_splits]
    if free and not ungrouped and len(free) < len(drawn):
        ambiguity = f"{len(free)} groups ({', '.join(free)}) cannot fill {len(drawn)} splits. Add groups. {FIX}"
    for split in drawn if len(free) >= len(drawn) else ():
        members = {
            one: [name for name in free if draw_split(numbers[name], source.given_splits) == one] for one in drawn
        }
        if not members[split]:
            moved = max(members.values(), key=len)[0]
            numbers[moved] = next(number for number in range(10) if draw_split(number, frozenset()) == split)
    return replace(source, groups=numbers, ambiguity=source.ambiguity or ambiguity)
