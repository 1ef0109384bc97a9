"""Write a command's files without touching any that are already there."""

import filecmp
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from latentry.errors import UserError


@contextmanager
def new_files(out: Path, replaceable: frozenset[str] = frozenset()) -> Iterator[Path]:
    """A draft folder whose files move to `out` at the end, unless one would replace another that is not named."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give a folder.")
    home = next(folder for folder in (out, *out.resolve().parents) if folder.is_dir())
    with tempfile.TemporaryDirectory(prefix=".latentry-", dir=home) as scratch:
        yield (draft := Path(scratch))
        names = [path.relative_to(draft) for path in sorted(draft.rglob("*")) if path.is_file()]
        for name in names:
            same = (out / name).is_file() and filecmp.cmp(out / name, draft / name, shallow=False)
            needed = [out / parent for parent in name.parents if not (out / parent).is_dir()]
            needed += [] if same or name.as_posix() in replaceable else [out / name]
            if taken := [path for path in needed if os.path.lexists(path)]:
                raise UserError(f"{taken[0]} already exists, so nothing was written. Move it, or give another folder.")
        for name in names:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(out / name)
