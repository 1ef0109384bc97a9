"""Read splits and classes from the names of folders."""

import os

from latentry.data.source import NO_CLASS, SPLIT_WORDS


def read_layout(names: list[str]) -> tuple[list[str], list[str]]:
    """Each file's class and split, from its folders. A lone `train` folder may be a class, so it is no split."""
    folders = [name.split("/")[:-1] for name in names]
    shared = len(os.path.commonprefix(folders))  # noqa: RUF071  (lists of names, not strings)
    folders = [parts[shared:] for parts in folders]
    for depth in (0, 1):  # train/cat, or cat/train in every class. Any deeper, `test` is just a name
        splits = [SPLIT_WORDS.get("".join(parts[depth : depth + 1]).lower(), "") for parts in folders]
        everywhere = depth == 0 or all(split for split, parts in zip(splits, folders, strict=True) if parts)
        if everywhere and set(splits) & {"validation", "test"} and set(splits) & {"train", ""}:
            folders = [p[:depth] + p[depth + bool(split) :] for split, p in zip(splits, folders, strict=True)]
            splits = ["" if split == "train" else split for split in splits]  # it feeds any split that has no folder
            break
    else:
        splits = [""] * len(names)
    labels = [parts[0] if parts else NO_CLASS for parts in folders]
    labelled = len(set(labels) - {NO_CLASS}) > 1 and 2 * labels.count(NO_CLASS) < len(labels)
    return labels if labelled else [""] * len(names), splits
