"""Users' code: import it by name, find the files that it is made of, and import a copy of those elsewhere."""

import ast
import importlib.util
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, reduce
from importlib.metadata import packages_distributions
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from latentry.errors import UserError
from latentry.project import paths

Code = dict[str, str]  # source text, by path from the folder that it is imported from
_sources: WeakKeyDictionary[ModuleType, dict[Path, bytes]] = WeakKeyDictionary()  # as they were when first used


class ModuleMissing(UserError):
    pass


def import_object(name: str) -> Any:
    """`module:attribute`, from the project's folder or the environment."""
    module, _, attribute = name.partition(":")
    if not all(word.isidentifier() for word in (*module.split("."), *attribute.split("."))) or module.endswith(".py"):
        raise UserError(f"{name} is not module:Class. Write my_components:Mixture for Mixture in my_components.py.")
    folder = paths.find_above(paths.PARAMS) or Path.cwd()
    _forget_if_edited(module)
    try:
        with _on_path(folder):
            found = importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            file = f"{module.replace('.', '/')}.py"
            raise ModuleMissing(f"Cannot import {name}. Put {file} in {folder}, or install its package.") from None
        raise UserError(f"Importing {module} failed. {_describe(error)}") from error
    if found not in _sources:
        _sources[found] = {file: file.read_bytes() for file in _files_of(found)[1]}
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        if module == "__main__":
            raise UserError(
                f"{attribute} was defined in a script or a notebook. Define it here before loading."
            ) from None
        classes = [key for key, value in vars(found).items() if isinstance(value, type) and value.__module__ == module]
        raise UserError(f"{found!r} has no {attribute}. Its classes: {', '.join(classes) or 'none'}.") from None


def _forget_if_edited(module: str) -> None:
    """In a notebook, a second `fit` must run the file as it is now, which is also what a saved model will carry."""
    known = _sources.get(sys.modules[module], {}) if module in sys.modules else {}
    if any(file.is_file() and file.read_bytes() != source for file, source in known.items()):
        for name, loaded in list(sys.modules.items()):
            if (file := Path(vars(loaded).get("__file__") or "") if isinstance(loaded, ModuleType) else None) in known:
                del sys.modules[name]
                Path(importlib.util.cache_from_source(str(file))).unlink(
                    missing_ok=True
                )  # it knows whole seconds alone


def _files_of(module: ModuleType) -> tuple[Path, set[Path]]:
    """The folder that a module of the user's is imported from, and the files there that it is made of."""
    file = Path(vars(module).get("__file__") or "")
    if module.__name__ == "__main__" or not (file.suffix == ".py" and _is_the_users(file)):
        return Path(), set()
    root = file.parents[module.__name__.count(".") + (file.stem == "__init__")]
    return root, imported_files([module.__name__], root)


@contextmanager
def reported(label: str) -> Iterator[None]:
    """A mistake in a user's component becomes a short message. Its traceback stays as the cause."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError | OSError) or ":" not in label:
            raise
        raise UserError(f"{label} failed. {_describe(error)}") from error


def _describe(error: Exception) -> str:
    """The error in a line, after the last place in the user's own files that it came through."""
    frames = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    own = [f"{file.name}, line {line}: " for file, line in frames if file.is_file() and _is_the_users(file)]
    message = str(error).partition("\n")[0][:300]
    return f"{''.join(own[-1:])}{type(error).__name__}: {message}"


def code_of(names: Iterable[str]) -> Code:
    """The files behind these `module:Class` names, unless they are installed or are the running script."""
    code: Code = {}
    for module in {name.partition(":")[0] for name in names}:
        root, files = _files_of(sys.modules[import_object(f"{module}:__name__")])
        code |= {file.relative_to(root).as_posix(): importlib.util.decode_source(file.read_bytes()) for file in files}
    return dict(sorted(code.items()))


def requirements_of(names: list[str], code: Code) -> set[str]:
    """The installed packages that these `module:Class` names are in, or that their `code` imports."""
    modules = [
        *(name.partition(":")[0] for name in names),
        *(m for text in code.values() for m in imported_modules(text)),
    ]
    packages = packages_distributions() if modules else {}
    return {package for module in modules for package in packages.get(module.partition(".")[0], ())[:1]} - {"latentry"}


def imported_files(modules: Iterable[str], root: Path, without: tuple[str, ...] = ()) -> set[Path]:
    """The files under `root` of `modules` and of all that they import, leaving out the packages `without`."""
    files: set[Path] = set()
    waiting = list(modules)
    while waiting:
        if f"{(module := waiting.pop())}.".startswith(tuple(f"{package}." for package in without)):
            continue
        base = root.joinpath(*module.split("."))
        for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if file not in files and file.is_file():
                files.add(file)
                waiting += imported_modules(file.read_bytes(), ".".join(file.parent.relative_to(root).parts))
        parent = module.rpartition(".")[0]
        waiting += [parent] if parent not in ("", "latentry") else []  # whose __init__ would lead to all of it
    return files


@cache
def imported_modules(source: bytes | str, package: str = "") -> list[str]:
    """Every name that the source's import statements could mean as a module."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            found += [f"{module}.{alias.name}" for alias in node.names]
    return found


@contextmanager
def importable(code: Code) -> Iterator[None]:
    """Within the block, `code` is what its modules' names import. Any modules of those names come back afterwards."""
    tops = {name.partition("/")[0].removesuffix(".py") for name in code}

    def take_out() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}

    before = take_out()
    try:
        with tempfile.TemporaryDirectory() as scratch, _on_path(Path(scratch)):
            for name, text in code.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_text(text, encoding="utf-8")
            yield
    finally:
        take_out()
        sys.modules.update(before)


_folders: list[str] = []


@contextmanager
def _on_path(folder: Path) -> Iterator[None]:
    """After the folders of enclosing blocks, and before the environment."""
    sys.path.insert(len(_folders), str(folder))
    _folders.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(_folders.pop())


def _is_the_users(file: Path) -> bool:
    library = file.is_relative_to(paths.PACKAGE) or file.is_relative_to(Path(ast.__file__).parent)
    return not (library or {"site-packages", "dist-packages"} & set(file.parts))
