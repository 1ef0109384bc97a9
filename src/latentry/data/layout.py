"""Read splits and classes from the names of folders, files and arrays.

A name is a split's if it is a split word and filler (`test`, `training_set`, `val2017`), or if a name beside it
differs only in the split word (`seg_train`, `seg_test`). So `test_tube` and `valley` are classes.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

from latentry.data.source import NO_CLASS, Source

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "tests", "testing", "tst", "eval", "evaluation", "holdout", "heldout"), "test"),
}
NEVER_ALONE = {"dev", "validate", "eval", "evaluation", "tests", "tst"}  # splits only beside another split
FILLER = "(?:data|dataset|set|split|image|img|photo|pic|picture|sample|file|folder|dir|public|private|final|[abvxy])s?"
SPELLING = re.compile(f"(?:{FILLER})?({'|'.join(SPLIT_WORDS)})(?:{FILLER})?")
IMAGE_FOLDERS = {"images", "image", "imgs", "img", "photos", "pictures", "data"}  # names that say nothing of a class

Folder = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    labels: list[str]  # of each file; all empty without classes
    splits: list[str]  # of each file; empty for training images, which feed any split that is not given
    given: frozenset[str] = frozenset()  # the splits that are not drawn
    origins: dict[str, list[str]] = field(default_factory=dict)  # the folders of each split
    ambiguity: str = ""

    def applied_to(self, source: Source) -> Source:
        return replace(source, given_splits=self.given, origins=self.origins, ambiguity=self.ambiguity)


class _Ambiguous(Exception):
    """The folders' names can be read in two ways. The exception's text says why, and what to change."""


def words(name: str) -> list[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower()
    spaced = re.sub(r"\b([xy])(?=(train|val|valid|test)\b)", r"\1 ", re.sub(r"(hold|held)[\W_]out", r"\1out", spaced))
    return re.findall(r"[^\W\d_]+", spaced)


def split_of(name: str) -> str:
    """Return the split that a name mentions, if any."""
    return SPLIT_WORDS.get(_parse(name)[0], "")


def split_of_shard(name: str) -> str:
    """Return the split that a shard's file, or else its nearest folder, is named for, as in data/test-00001.parquet."""
    return next(filter(None, map(split_of, reversed(name.split("/")))), "")


@lru_cache(4096)
def _parse(name: str) -> tuple[str, tuple[str, ...]]:
    """Return a name's first split word, and its words that are neither split words nor filler."""
    matches = [(word, SPELLING.fullmatch(word)) for word in words(name)]
    rest = tuple(word for word, match in matches if not match and not re.fullmatch(FILLER, word))
    return next((match[1] for _, match in matches if match), ""), rest


def read_layout(names: list[str]) -> Layout:
    """Read each file's class and split from its path."""
    paths = [tuple(name.split("/")[:-1]) for name in names]
    top = len(os.path.commonprefix(paths))  # noqa: RUF071  (lists of names, not strings)
    tree: dict[Folder, set[str]] = defaultdict(set)
    for path in set(paths):
        for depth in range(top, len(path)):
            tree[path[:depth]].add(path[depth])
    try:
        found, given = _split_folders(tree, top)
    except _Ambiguous as fault:
        return Layout(_labels(paths, {}), [""] * len(names), ambiguity=str(fault))
    origins = defaultdict(list)
    if found:
        inherited = {path: _enclosing(path, found) for path in set(paths)}
        splits = [inherited[path] for path in paths]
        for folder, split in found.items():
            origins[split].append("/".join(folder) + "/")
    else:
        splits = _file_splits(names)
        given = set(splits) - {""}
        origins.update({split: ["the files' names"] for split in given})
    splits = ["" if split == "train" else split for split in splits]
    return Layout(_labels(paths, found), splits, frozenset(given - {"train"}), dict(origins))


def read_keys(keys: list[str], others: Iterable[str]) -> Layout:
    """Read the split of each array of images in an .npz. `others` names its vectors, which may mark held-out rows."""
    paired = _paired(keys)
    splits = [paired.get(key) or split_of(key) if len(keys) > 1 else "" for key in keys]
    origins = {split: [key] for key, split in zip(keys, splits, strict=True) if split}
    splits = ["" if split == "train" else split for split in splits]
    marks = [
        key for key in others if split_of(key) not in ("", split_of(keys[0])) or {"split", "splits"} & set(words(key))
    ]
    ambiguity = (
        f"`{marks[0]}` may say which images of `{keys[0]}` are held out. Save each split as an array of its own "
        f"(x_train, x_test), or leave `{marks[0]}` out."
        if marks and len(keys) == 1
        else ""
    )
    return Layout([], splits, frozenset(splits) - {""}, origins, ambiguity)


def _enclosing(path: Folder, found: dict[Folder, str]) -> str:
    """Return the split of the nearest split folder at or above `path`."""
    return next((found[path[:depth]] for depth in range(len(path), 0, -1) if path[:depth] in found), "")


def _paired(names: Iterable[str]) -> dict[str, str]:
    """Return the splits of those names that have a counterpart of another split."""
    groups: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        word, rest = _parse(name)
        if word:
            groups[rest][name] = word
    paired: dict[str, str] = {}
    for group in groups.values():
        tested = any(word.startswith("test") for word in group.values())  # then `eval` is for validation
        splits = {n: "validation" if tested and w.startswith("eval") else SPLIT_WORDS[w] for n, w in group.items()}
        if len(set(splits.values())) > 1:
            paired |= splits
    return paired


def _split_folders(tree: dict[Folder, set[str]], top: int) -> tuple[dict[Folder, str], set[str]]:
    """Return the folders that are splits, and the splits that they give whole.

    A lone `test` folder deep in the tree is held out too, but may be tiny: a test split is still drawn.
    """
    found: dict[Folder, str] = {}
    given: set[str] = set()
    for parent in sorted(tree):
        names, outer = sorted(tree[parent]), _enclosing(parent, found)
        paired = _paired(names)
        splits = paired or {name: split_of(name) for name in names if _held_out_alone(name, names)}
        if outer and len(names) == 1 and split_of(names[0]) == outer:  # test/test, as archives unpack
            found[(*parent, names[0])] = outer
            continue
        if splits and outer and not (paired and outer == "train"):
            inner = next(name for name in splits if splits[name] != "train")
            raise _Ambiguous(
                f"{_shown(parent, inner)} is named as a split, but lies inside the {outer} split. "
                "If it is a split, move it up beside the others. If it is a class, rename it."
            )
        if not outer:
            _check_others(tree, parent, splits)
        found |= {(*parent, name): split for name, split in splits.items()}
        if paired or len(parent) == top:
            given |= set(splits.values())
    known = {(len(folder), folder[-1]) for folder, split in found.items() if split == "train"}
    for parent, children in tree.items():  # owl/train, in a class without the test folder that cat/ has
        if len(children) == 1 and (len(parent) + 1, *children) in known and not _enclosing(parent, found):
            found[(*parent, *children)] = "train"
    return found, given


def _held_out_alone(name: str, siblings: Collection[str]) -> bool:
    word, rest = _parse(name)
    opposite = word == "valid" and any({"invalid", "not", "non"} & set(words(other)) for other in siblings)
    return bool(word) and SPLIT_WORDS[word] != "train" and word not in NEVER_ALONE and not rest and not opposite


def _check_others(tree: dict[Folder, set[str]], parent: Folder, splits: dict[str, str]) -> None:
    """Stop where the folders that were not taken for splits put that reading in doubt."""
    others = sorted(tree[parent] - set(splits))
    held_out = [name for name in others if split_of(name) in ("validation", "test")]
    training = [name for name in tree[parent] if split_of(name) == "train"]
    plain = {_parse(name)[1]: name for name in others if not split_of(name)}
    for name in held_out:
        counterpart = plain.get(_parse(name)[1])  # cars, beside cars_test
        few = len(others) <= 3  # among many classes, `tube` or `train` beside `test_tube` is chance
        alike = any(tree.get((*parent, name), set()) & tree.get((*parent, other), set()) for other in training)
        beside_training = training and ("train" in splits.values() or all(map(split_of, others)) or (alike and few))
        if beside_training or (counterpart and (few or split_of(words(name)[-1]))):
            raise _Ambiguous(
                f"{_shown(parent, name)} may be a split or a class. If it is a split, name it `test` or `val`. "
                "If it is a class, take the split's word out of its name."
            )
    vehicle = next((name for name in splits if name.lower() == "train" and (*parent, name) not in tree), None)
    if vehicle and len(others) > 1:
        raise _Ambiguous(
            f"{_shown(parent, vehicle)} may be a split, like {next(name for name in splits if name != vehicle)}/, or a "
            f"class, like {others[0]}/ and {others[1]}/. Put the classes inside the splits (train/{others[0]}/), or "
            "move away the folders that are neither."
        )


def _file_splits(names: list[str]) -> list[str]:
    """Read splits from names such as train_001.png and test_001.png, if most files have such a name."""
    stems = [re.sub(r"\d+", "0", name.rpartition("/")[2].rsplit(".", 1)[0]) for name in names]
    paired = _paired(set(stems))
    splits = [paired.get(stem, "") for stem in stems]
    return splits if 2 * splits.count("") < len(splits) else [""] * len(splits)


def _labels(paths: list[Folder], found: dict[Folder, str]) -> list[str]:
    """Label files by the first folder in which paths differ, split folders aside. Strays get no class."""
    plain = {path: _without_splits(path, found) for path in set(paths)}
    inside = {path for path in plain if _enclosing(path, found)} if "train" in found.values() else set(plain)
    shared = tuple(os.path.commonprefix([plain[path] for path in inside]))  # noqa: RUF071
    depth = len(shared)
    classes_above_splits = any(len(folder) > depth + 1 and folder[:-1] not in found for folder in found)
    label = {
        path: names[depth]
        for path, names in plain.items()
        if len(names) > depth and names[:depth] == shared and (path in inside or classes_above_splits)
    }
    trained = {name for path, name in label.items() if _enclosing(path, found) in ("", "train")}
    # val/images/ beside train/cat/images/ holds images of no class
    label |= {path: "" for path, name in label.items() if name not in trained and name.lower() in IMAGE_FOLDERS}
    labels = [label.get(path, NO_CLASS) for path in paths]
    labelled = len(set(labels) - {NO_CLASS, ""}) > 1 and 2 * labels.count(NO_CLASS) < len(labels)
    return labels if labelled else [""] * len(paths)


def _without_splits(path: Folder, found: dict[Folder, str]) -> Folder:
    """Take the splits out of a path: data/train/cat gives data/cat, and so does data/cat_train."""
    names = ("_".join(_parse(name)[1]) if path[:depth] in found else name for depth, name in enumerate(path, 1))
    return tuple(filter(None, names))


def _shown(parent: Folder, name: str) -> str:
    return "/".join((*parent, name, ""))
