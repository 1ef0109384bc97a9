"""Import a user's code by name, find the files that it is made of, and import a copy of those elsewhere."""

import ast
import importlib.util
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, reduce
from importlib.metadata import packages_distributions
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from latentry.errors import UserError

Code = dict[str, str]  # source text, by path from the folder that it is imported from
# The folder that each module was imported from, and its files as they were then.
_sources: WeakKeyDictionary[ModuleType, tuple[Path, dict[Path, bytes]]] = WeakKeyDictionary()
_reloading = ContextVar("reloading", default=True)


class ModuleMissing(UserError):
    pass


def project_folder() -> Path:
    """Return the nearest folder that has a params.yaml, or else the working directory."""
    here = Path.cwd()
    return next((above for above in (here, *here.parents) if (above / "params.yaml").exists()), here)


def import_object(name: str) -> Any:
    """Import `module:attribute` from the project's folder or the environment."""
    module, _, attribute = name.partition(":")
    if not all(word.isidentifier() for word in (*module.split("."), *attribute.split("."))) or module.endswith(".py"):
        raise UserError(f"{name} is not module:Class. Write my_components:Mixture for Mixture in my_components.py.")
    folder = project_folder()
    if _reloading.get():
        _forget_if_edited(module)
    try:
        with _on_path(folder):
            if module not in sys.modules:
                _remove_bytecode(module)
            found = importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            file = f"{module.replace('.', '/')}.py"
            raise ModuleMissing(f"Cannot import {name}. Put {file} in {folder}, or install its package.") from None
        raise UserError(f"Importing {module} failed. {describe_error(error)}") from error
    if found not in _sources:
        root, files = _files_of(found)
        _sources[found] = root, {file: file.read_bytes() for file in files}
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        if module == "__main__":
            raise UserError(
                f"{attribute} was defined in a script or a notebook. Define it here before loading."
            ) from None
        classes = [key for key, value in vars(found).items() if isinstance(value, type) and value.__module__ == module]
        raise UserError(f"{found!r} has no {attribute}. Its classes: {', '.join(classes) or 'none'}.") from None


@contextmanager
def without_reloading() -> Iterator[None]:
    """Within the block, a user's module stays as it was imported, however its files are edited."""
    token = _reloading.set(False)
    try:
        yield
    finally:
        _reloading.reset(token)


def _forget_if_edited(module: str) -> None:
    """Have an edited module imported again, so that a notebook's second `fit` runs the files as they are now."""
    if module not in sys.modules or sys.modules[module] not in _sources:
        return
    _, known = _sources[sys.modules[module]]
    if any(file.is_file() and file.read_bytes() != source for file, source in known.items()):
        for name, loaded in list(sys.modules.items()):
            if isinstance(loaded, ModuleType) and Path(vars(loaded).get("__file__") or "") in known:
                del sys.modules[name]


def _remove_bytecode(module: str) -> None:
    """Have a user's files compiled again. Python would miss an edit that keeps a file's size and time."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    for file in (file for place in places for file in _imported_files(module, Path(place).parent)):
        with suppress(OSError):  # there is none, or the folder is read-only
            Path(importlib.util.cache_from_source(str(file))).unlink()


def _files_of(module: ModuleType) -> tuple[Path, set[Path]]:
    """Return the folder that a module of the user's is imported from, and the files there that it is made of."""
    file = Path(vars(module).get("__file__") or "")
    if module.__name__ == "__main__" or not (file.suffix == ".py" and _is_the_users(file)):
        return Path(), set()
    root = file.parents[module.__name__.count(".") + (file.stem == "__init__")]
    return root, _imported_files(module.__name__, root)


@contextmanager
def reported(label: str) -> Iterator[None]:
    """Turn a mistake in a user's component into a short message. Its traceback stays as the cause."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError | OSError) or ":" not in label:
            raise
        raise UserError(f"{label} failed. {describe_error(error)}") from error


def describe_error(error: Exception) -> str:
    """Describe the error in a line, after the last place in the user's own files that it came through."""
    frames = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    own = [f"{file.name}, line {line}: " for file, line in frames if file.is_file() and _is_the_users(file)]
    message = str(error).partition("\n")[0][:300]
    return f"{''.join(own[-1:])}{type(error).__name__}: {message}"


def code_of(names: Iterable[str]) -> Code:
    """Return the source behind these `module:Class` names as it was imported, but not of packages or the script."""
    code: Code = {}
    for module in {name.partition(":")[0] for name in names}:
        root, sources = _sources[sys.modules[import_object(f"{module}:__name__")]]
        for file, source in sources.items():
            code[file.relative_to(root).as_posix()] = importlib.util.decode_source(source)
    return dict(sorted(code.items()))


def requirements_of(names: list[str], code: Code) -> set[str]:
    """Return the installed packages that these `module:Class` names are in, or that their `code` imports."""
    modules = [
        *(name.partition(":")[0] for name in names),
        *(m for text in code.values() for m in _imported_modules(text)),
    ]
    packages = packages_distributions() if modules else {}
    return {package for module in modules for package in packages.get(module.partition(".")[0], ())[:1]} - {"latentry"}


def _imported_files(module: str, root: Path) -> set[Path]:
    """Return the files under `root` of `module`, of its packages, and of all that they import."""
    files: set[Path] = set()
    waiting = [module]
    while waiting:
        base = root.joinpath(*(name := waiting.pop()).split("."))
        for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if file not in files and file.is_file() and _is_the_users(file):
                files.add(file)
                with suppress(SyntaxError):  # importing the file reports it, with its name and line
                    waiting += _imported_modules(file.read_bytes(), ".".join(file.parent.relative_to(root).parts))
        if "." in name:
            waiting.append(name.rpartition(".")[0])
    return files


@cache
def _imported_modules(source: bytes | str, package: str = "") -> list[str]:
    """Return every name that the source's import statements could mean as a module."""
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
    """Import from `folder` after the folders of enclosing blocks, and before the environment."""
    sys.path.insert(len(_folders), str(folder))
    _folders.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(_folders.pop())


def _is_the_users(file: Path) -> bool:
    library = file.is_relative_to(Path(__file__).parents[1]) or file.is_relative_to(Path(ast.__file__).parent)
    return not (library or {"site-packages", "dist-packages"} & set(file.parts))
