"""upgrade: bring a project's files up to today's templates, keeping what the user made of them."""

import contextlib
import difflib
import os
from pathlib import Path

from ruamel.yaml import YAML

from latentry import fileio
from latentry.config.file import load_yaml, parse, read_params
from latentry.config.recipes import template_defaults
from latentry.config.schema import Params
from latentry.data.catalogue import CATALOGUE
from latentry.errors import UserError
from latentry.project import ignores, merging, paths, retraining
from latentry.project.fingerprints import write_fingerprints
from latentry.project.graph import GRAPH, output_of, read_stages, template, template_stages
from latentry.project.paths import TEMPLATES

RELEASED = "0.2.0"  # the folder of templates against which a user's own changes are told from latentry's
WORKFLOW = ".github/workflows/latentry.yml"


def upgrade(keep_model: bool) -> None:
    with contextlib.chdir(paths.pipeline_folder()):
        params = read_params(paths.PARAMS)
        changed = {path: text for path, text in _upgraded(params).items() if text != _read(path)}
        for path, text in changed.items():
            lines = (_read(path).splitlines(), text.splitlines())
            print(*difflib.unified_diff(*lines, f"a/{path}", f"b/{path}", lineterm=""), sep="\n")
        _write(changed)
        if params.data.source not in CATALOGUE:
            _untrack_images()
        names = ", ".join(map(str, changed))
        print(f"Upgraded {names}. Commit the changes." if changed else "The project's files are up to date.")
        if keep_model or paths.MODEL.exists():
            write_fingerprints(params)
            if outcome := retraining.keep_model() if keep_model else retraining.notice():
                print(outcome)


def _upgraded(params: Params) -> dict[Path, str]:
    stages = read_stages(GRAPH)
    if "check" not in stages:
        raise UserError(f"{GRAPH.resolve()} does not have latentry's stages. Run this in a latentry project.")

    def versions(name: str, more: str = "") -> list[str]:
        """The released template and today's, with the diffusion recipe's part where the project has it."""
        names = [name, more] if more and "train-denoiser" in stages else [name]
        return ["".join(template(f"{folder}/{name}") for name in names) for folder in (RELEASED, ".")]

    old, new = versions("stages.yaml", "stages-diffusion.yaml")
    for name in (
        stages.keys() & YAML(typ="safe").load(new)["stages"].keys() - YAML(typ="safe").load(old)["stages"].keys()
    ):
        if template_stages()[name]["cmd"] not in str(stages[name].get("cmd")):
            raise UserError(f"latentry now has a stage {name}, as your {GRAPH} does. Rename yours, and run this again.")
    files = {GRAPH: merging.merge_graph(_read(GRAPH), old, new)}
    old, new = versions("params.yaml", "params-diffusion.yaml")
    files[paths.PARAMS] = merging.merge_params(_read(paths.PARAMS), old, new, template_defaults())
    if template_defaults() | parse(load_yaml(files[paths.PARAMS])).flat() != template_defaults() | params.flat():
        raise UserError(f"Cannot add to {paths.PARAMS} as it is laid out. Write one param on each line.")
    files[Path(".gitignore")] = merging.merge_ignore_rules(_read(Path(".gitignore")), *versions("gitignore"))
    files |= {Path(name): ignores.with_rules(_read(Path(name)), name) for name in ignores.RULES}
    if (workflow := Path(os.path.relpath(paths.root() / WORKFLOW))).exists():
        if merged := merging.merge_text(_read(workflow), *versions("workflow.yml")):
            files[workflow] = merged
        else:
            print(f"Left {workflow} as it is: you edited lines that changed. Today's is {TEMPLATES / 'workflow.yml'}.")
    return files


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _write(files: dict[Path, str]) -> None:
    """Through links, and with each file's own line ends and permissions."""
    present = {path: path.stat().st_mode for path in files if path.exists()}
    ends = {path: "\r\n" if path in present and b"\r\n" in path.read_bytes() else "\n" for path in files}
    fileio.write_files({path.resolve(): text.replace("\n", ends[path]).encode() for path, text in files.items()})
    for path, mode in present.items():
        path.chmod(mode)


def _untrack_images() -> None:
    """Ignore rules do not hold for files that git already tracks."""
    query = ("git", "ls-files", "-z", "--cached", "--ignored", "--exclude-standard", paths.FIGURES, paths.DIFFUSION)
    if (names := output_of(*query).split("\0")[:-1]) and output_of("git", "rm", "--cached", "--", *names):
        print(f"Git no longer tracks {len(names)} files that show your images. Earlier commits still hold them.")
