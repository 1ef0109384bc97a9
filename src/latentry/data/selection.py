"""Choose among a source's files, by a glob in `data.source` and by `data.exclude`."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from fsspec.utils import glob_translate

from latentry.data.statuses import describes_images
from latentry.errors import UserError

MAGIC = re.compile(r"[*?\[{]")


class Selection:
    """A selection takes the names that match `glob`, if there is one, and none of `exclude`.

    A pattern that matches a folder matches all that is in it. Those of `exclude` match at any depth.
    """

    def __init__(self, glob: str = "", exclude: tuple[str, ...] = ()) -> None:
        self.glob, self.exclude, self._globs = glob, exclude, _expanded(glob or "**")
        self._wanted = _regex(self._globs)
        self._unwanted = {one: _regex(f"**/{_tidy(each)}" for each in _expanded(one)) for one in exclude}
        self.unused = dict.fromkeys(self._unwanted)  # the patterns of `exclude` that have matched nothing so far

    def excludes(self, name: str) -> bool:
        matched = [pattern for pattern, regex in self._unwanted.items() if regex.match(name)]
        for pattern in matched:
            self.unused.pop(pattern, None)
        return bool(matched)

    def matches(self, name: str) -> bool:
        return not self.glob or bool(self._wanted.match(name))

    def takes(self, name: str) -> bool:
        """Say whether a file is read. Captions and metadata files need not match the glob that their images do."""
        return (self.matches(name) or describes_images(name)) and not self.excludes(name)

    def require_range(self, exists: Callable[[str], bool], source: str) -> None:
        """Refuse a gap in a plain range, such as `{000..099}.tar`, since that names each of its files."""
        if not MAGIC.search(re.sub(r"\{\d+\.\.\d+\}", "", self.glob)) and len(self._globs) > 1:
            missing = [name for name in self._globs if not (exists(name) or self.excludes(name))]
            if missing:
                raise UserError(
                    f"{source} names {len(self._globs):,} files, and lacks {len(missing):,}, such as {missing[0]}. "
                    "Restore them, or write * in place of the range."
                )

    def enters(self, folder: str) -> bool:
        """Say whether a folder can hold a file that is taken."""
        return any(_leads_into(glob, folder) for glob in self._globs) and not self.excludes(folder)


def _leads_into(glob: str, folder: str) -> bool:
    for pattern, name in zip(glob.split("/"), folder.split("/"), strict=False):
        if pattern == "**" or not fnmatchcase(name, pattern):
            return pattern == "**"
    return True


def _tidy(pattern: str) -> str:
    return pattern.strip().replace("\\", "/").removeprefix("./").strip("/")


def _regex(globs: Iterable[str]) -> re.Pattern[str]:
    whole = [re.sub(r"(?<=[^/])\*\*|\*\*(?=[^/])", "*", glob) for glob in globs]  # ** is special only between slashes
    return re.compile("|".join(glob_translate(glob + below) for glob in whole for below in ("", "/**")))


def _expanded(glob: str) -> list[str]:
    """Expand braces as a shell does: `*.{jpg,png}`, and WebDataset's `{000..099}.tar`."""
    if not (found := re.search(r"\{(?:(\d{1,9})\.\.(\d{1,9})|([^{}]*,[^{}]*))\}", glob)):
        return [glob]
    first, last, listed = found.groups()
    choices = listed.split(",") if listed else [f"{n:0{len(first)}}" for n in range(int(first), int(last) + 1)]
    return [one for choice in choices for one in _expanded(glob[: found.start()] + choice + glob[found.end() :])]
