"""Fingerprints of what DVC cannot see: the code that decides a stage's results, and files outside the project."""

import sys
from contextlib import suppress
from itertools import product
from pathlib import Path

from latentry import fileio
from latentry.config.check import DECIDING
from latentry.config.components import components, find, named, rule_metric
from latentry.config.file import read_params
from latentry.config.imports import code_of, imported_files
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.data import location
from latentry.errors import UserError
from latentry.project import fetched_earlier, paths
from latentry.project.parent import as_trained, parent_note

MODEL = ("network", "posterior", "prior", "likelihood")
# By its file in .stamps: a stage's module, and the kinds of component that it runs.
STAGES: dict[str, tuple[str, tuple[str, ...]]] = {
    "fetch": ("fetch", ()),
    "validate": ("validate", ()),
    "prepare": ("prepare", ()),
    "tune": ("tune", (*MODEL, "loss")),
    "train": ("train", (*MODEL, "loss")),
    "train_2d": ("train_2d", ()),
    "evaluate": ("evaluate", (*MODEL, "metric")),
    "report": ("report", MODEL),
    "latents": ("encode", MODEL),
    "denoiser": ("train_denoiser", ()),
    "generate": ("generate", MODEL),
}
# A change to these changes no result. Nor does one to `reporting`, except in the stages that write a page.
BESIDE_RESULTS = ("cli", "cluster", "console", "errors", "project", "record", "tracking", "config.check")
SMALL_MODELS = {"data.pixels": "auto", "tune.trials": 1, "tune.space.model.network": ["conv", "residual-mlp"]}
SELECTING = ("tune", "train")  # these run the metric that selection.rule names
READ_PARENT = ("validate", "tune", "train")
WRITE_PAGES = ("report", "generate")
ASSETS = {"reporting/page.py": "reporting/assets", "data/named.py": "data/sample"}


def write_fingerprints(params: Params) -> None:
    """Each file has a line for latentry's code, and then lines for what is the user's."""
    earlier = fetched_earlier.earlier_fingerprint(params)
    if earlier:
        print(f"data.source {params.data.source} is not on this machine, so the images fetched earlier are used.")
    fetch, params = fetch_fingerprint(params), as_trained(params)
    fetched_earlier.set_aside(needed=earlier is not None or fetched_earlier.is_of_other_files(params, fetch.split()[0]))
    paths.FINGERPRINTS.mkdir(exist_ok=True)
    for stage in STAGES:
        theirs = fetch if stage == "fetch" else users_fingerprint(stage, params)
        (paths.FINGERPRINTS / stage).write_text(f"{code_fingerprint(stage, params)}\n{theirs}\n")


def fetch_fingerprint(params: Params) -> str:
    """A line for the source's images, and one for how they are read."""
    source = fetched_earlier.earlier_fingerprint(params) or location.source_fingerprint(params.data.source)
    return f"{source}\n{fileio.digest(fetched_earlier.fetch_settings(params))}"


def code_fingerprint(stage: str, params: Params) -> str:
    return fileio.digest({name: fileio.file_digest(paths.PACKAGE / name) for name in code_files(stage, params)})


def stage_fingerprint(stage: str) -> tuple[str, str]:
    """Of latentry's code and of the user's, as params.yaml has it now."""
    params = as_trained(read_params(paths.PARAMS))
    return code_fingerprint(stage, params), users_fingerprint(stage, params)


def code_files(stage: str, params: Params) -> list[str]:
    """The stage's module, the built-in components that it can use, all that they import, and their assets."""
    module, kinds = STAGES[stage]
    if stage == "train_2d":  # its components are its own, whatever params name
        params, kinds = Params().replace(SMALL_MODELS), MODEL
    modules = [f"latentry.pipeline.{module}", *_built_in_modules(params, kinds)]
    if stage in SELECTING and (rule := rule_metric(params)) and ":" not in rule.name:
        modules.append(rule.cls.__module__)
    without = (*BESIDE_RESULTS, *(() if stage in WRITE_PAGES else ("reporting",)))
    files = imported_files(modules, paths.PACKAGE.parent, tuple(f"latentry.{name}" for name in without))
    names = {file.relative_to(paths.PACKAGE).as_posix() for file in files if file.is_relative_to(paths.PACKAGE)}
    assets = [file for name in names & set(ASSETS) for file in (paths.PACKAGE / ASSETS[name]).iterdir()]
    return sorted(names | {file.relative_to(paths.PACKAGE).as_posix() for file in assets})


def _pretrained_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path, *path.parent.glob("config.json")]
    folder = path if (path / "config.json").exists() else path / "vae"
    return [*sorted(folder.glob("*.safetensors")), *folder.glob("config.json")]


def users_fingerprint(stage: str, params: Params) -> str:
    """Of the user's own components that the stage runs, and of a pretrained model's files or a parent's."""
    kinds = STAGES[stage][1]
    own = [(kind, name) for kind, name in named(params) if kind in kinds]
    rule = rule_metric(params) if stage in SELECTING else None
    own += [(rule.kind, rule.name)] if rule and ":" in rule.name else []
    installed = {Path(sys.modules[find(kind, name).__module__].__file__ or "") for kind, name in own}
    folder = location.find(params.model.pretrained) if params.model.pretrained and "loss" in kinds else None
    pretrained = _pretrained_files(folder) if folder else []
    for name in params.evaluate.references if "metric" in kinds else ():
        pretrained += _pretrained_files(location.find(name))
    options = [rule.values] if rule else []  # they are in the evaluate section, which these stages do not list
    if stage == "denoiser" and params.model.conditional:  # which leaves a plain autoencoder as it was
        options.append({"model.conditional": True})
    code = code_of(name for _, name in own)
    texts = sorted(file.read_text(encoding="utf-8") for file in installed if file.suffix == ".py")
    parent = [note["origin"]["weights_sha256"]] if stage in READ_PARENT and (note := parent_note(params)) else []
    return fileio.digest([*map(fileio.file_digest, pretrained), *parent, *([code, texts] if own else []), *options])


def _built_in_modules(params: Params, kinds: tuple[str, ...]) -> set[str]:
    """Under either kind of pixels if the images have yet to settle that, and with any choice of a search."""
    if not kinds:
        return set()
    treatments = ("dynamic", "levels") if params.data.pixels == "auto" else (params.data.pixels,)
    variants = [params.replace({"data.pixels": pixels}) for pixels in treatments]
    for name, choices in searched(params).items() if params.tune.trials else ():
        if isinstance(choices, list) and name.startswith(DECIDING):
            for choice, variant in product(choices, variants[: len(treatments)]):
                with suppress(UserError):  # only with another searched value does it make sense
                    variants.append(variant.replace({name: choice}))
    return {
        one.cls.__module__
        for variant in variants
        for one in components(variant)
        if one.kind in kinds and ":" not in one.name
    }
