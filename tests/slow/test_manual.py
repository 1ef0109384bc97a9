"""Run the manual's code blocks, page by page, at toy sizes. docs/development.md says how a page marks them.

get-started.md runs as it is typed, under the real DVC, and other pages start in a copy of its project. For time, their
`latentry` commands run in this process, and so do the stages of their `dvc repro`.
"""

import contextlib
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from PIL import Image
from projects import OFFLINE, REPOSITORY, latentry, shell
from ruamel.yaml import YAML

import latentry as package

pytestmark = pytest.mark.slow
FIRST, IN_PROJECT = "docs/get-started.md", "<!-- runs in the project of get-started.md -->"
PAGES = ["README.md", *sorted(path.relative_to(REPOSITORY).as_posix() for path in REPOSITORY.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(?:<!-- not run: ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# At beta 1, so short a run would count as collapsed, and get no champion.
TOY = {"model.width": 8, "model.blocks": 1, "train.max_steps": 60, "train.batch_size": 32, "objective.beta": 0.1}
TOY_PROJECT = TOY | {"tune.trials": 0, "train_2d.steps": 5, "evaluate.elbo_samples": 1, "evaluate.nll_samples": 2}
TOY_DIFFUSION = {
    **OFFLINE,
    **{"data.size": 16, "train.crop": "null", "train.max_steps": 30},
    **{"denoiser.width": 8, "denoiser.steps": 5, "denoiser.batch_size": 8, "generate.steps": 2, "generate.images": 4},
}


class Block(NamedTuple):
    reason: str  # why it is not run
    language: str
    code: str


def text(page):
    return (REPOSITORY / page).read_text(encoding="utf-8")


def blocks(page):
    return [block for block in map(Block._make, BLOCK.findall(text(page))) if block.language != "text"]


def run_page(page, photos, in_process=True):
    names = {}
    for block in blocks(page):
        if block.reason:
            continue
        print(code := block.code.replace("/my/photos", str(photos)))
        if block.language == "sh":
            for words in filter(None, (shlex.split(line, comments=True) for line in code.splitlines())):
                run_command(words, in_process)
        elif block.language == "yaml":
            change_params(code)
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            assert block.language == "python", f"A block must be sh, python, yaml or text, not {block.language!r}."
            exec(compile(code, page, "exec"), names)


def run_command(words, in_process):
    if words[0] == "cd":
        os.chdir(words[1])
    elif words[:2] == ["latentry", "init"]:
        toy = TOY_PROJECT | (TOY_DIFFUSION if "latent-diffusion" in words else {})
        latentry(*words[1:], *(word for name, value in toy.items() for word in ("--set", f"{name}={value}")))
    elif words[0] == "latentry":
        latentry(*words[1:])
    elif words[:2] == ["dvc", "repro"] and in_process:
        run_stages(*words[2:])
    else:
        author = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        shell(Path.cwd(), "bash", "-c", shlex.join(words), **author)


def run_stages(target=None):
    stages = YAML().load(Path("dvc.yaml"))["stages"]
    for name in list(stages)[: list(stages).index(target) + 1 if target else None]:
        latentry(*stages[name]["cmd"].split()[1:])


def change_params(code):
    def merge(old, new):
        for key, value in new.items():
            old[key] = merge(old[key], value) if isinstance(value, dict) and isinstance(old.get(key), dict) else value
        return old

    if not Path("params.yaml").exists():
        latentry("init", ".")
    yaml = YAML()
    yaml.dump(merge(yaml.load(Path("params.yaml")), yaml.load(code)), Path("params.yaml"))
    latentry("check")


@pytest.fixture(scope="module")
def photos(tmp_path_factory, digits):
    """Small colour images in two classes."""
    folder = tmp_path_factory.mktemp("source") / "photos"
    for number, image in enumerate(digits[:450, 0, 6:22, 6:22].reshape(-1, 3, 16, 16)):
        (subfolder := folder / ("cat", "dog")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(subfolder / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory, photos):
    with contextlib.chdir(tmp_path_factory.mktemp("started")):
        run_page(FIRST, photos, in_process=False)
        return Path.cwd()


def test_getting_started_leaves_what_it_says(project):
    results = re.findall(r"^\| [^|]+ \| `([^`]+)` \| \[", text(FIRST), re.MULTILINE)
    assert len(results) >= 4
    assert [name for name in [*results, "samples.png"] if not (project / name).exists()] == []


@pytest.mark.parametrize("page", [page for page in PAGES if page != FIRST and not all(b.reason for b in blocks(page))])
def test_the_examples_of_a_page_run(page, photos, here, monkeypatch, request, feature_networks):
    def toy_fit(images, recipe="folder", params=None, fit=package.fit, **others):
        return fit(images, recipe, (params or {}) | TOY, **others)

    monkeypatch.setattr(package, "fit", toy_fit)
    if f"\n{IN_PROJECT}\n" in text(page):
        os.chdir(shutil.copytree(request.getfixturevalue("project"), here / "digits"))
    run_page(page, photos)


@pytest.mark.parametrize(
    ("page", "block"), [pytest.param(p, b, id=p) for p in PAGES for b in blocks(p) if b.reason and b.language == "sh"]
)
def test_a_block_that_is_not_run_is_valid_shell(page, block, here):
    shell(here, "bash", "-n", "-c", block.code)
    pytest.skip(f"{page}: `{block.code.splitlines()[0][:40]}` is not run, because {block.reason}")
