"""`latentry upgrade` on the files that 0.2.0's `init` wrote. tests/slow/test_released.py runs 0.2.0 itself."""

import shutil
from pathlib import Path

import pytest
from projects import REPOSITORY, commit, latentry, refusal, shell
from ruamel.yaml import YAML

from latentry.config.file import read_params
from latentry.config.schema import Params
from latentry.project import graph, merging
from latentry.project.init import pipeline_files

# Of components, at their defaults.
NEW_OPTIONS = {"model.pixel_modes": None, "model.architecture": "small", "evaluate.kid_images": 1000}
NEW_OPTIONS |= {"objective.lpips_start": 0.0, "objective.lpips_depth": 5, "objective.patchgan_start": 0.8}
NEW_OPTIONS |= {"objective.patchgan_width": 32, "objective.patchgan_layers": 2}


def load(text):
    return YAML(typ="safe", pure=True).load(text)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def texts():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts}


@pytest.fixture
def released(here):
    for file in (REPOSITORY / "tests/fixtures/project-0.2.0").iterdir():
        path = Path(file.stem.replace("__", "/").removeprefix("dot"))
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, path)
    shell(here, "git", "init")
    return here


@pytest.fixture
def later_templates(tmp_path_factory, monkeypatch):
    """With a new stage, dep, ignore rule and step, and without a dep."""
    folder = shutil.copytree(graph.TEMPLATES, tmp_path_factory.mktemp("later") / "templates")
    edit(folder / "stages.yaml", "  report:\n", "  probe:\n    cmd: latentry probe\n    outs: [a.json]\n  report:\n")
    edit(folder / "stages.yaml", "      - reports/search.csv\n", "      - a.json\n")
    edit(folder / "gitignore", "/models/\n", "/models/\n/a.json\n")
    edit(folder / "workflow.yml", "run: dvc repro", "run: dvc repro --pull")
    monkeypatch.setattr(graph, "TEMPLATES", folder)
    graph.template_stages.cache_clear()
    yield
    graph.template_stages.cache_clear()


def test_an_untouched_project_gets_todays_files_and_keeps_its_behaviour(released):
    before, today = read_params(Path("params.yaml")), pipeline_files("latent-diffusion")
    assert "+++ b/reports/.gitignore" in latentry("upgrade")
    for name in today.keys() - {"params.yaml"}:
        assert Path(name).read_text() == today[name]
    keys = [
        {k: list(v) for k, v in load(t).items() if k != "seed"} for t in (Path("params.yaml"), today["params.yaml"])
    ]
    assert keys[0] == keys[1]
    assert read_params(Path("params.yaml")) == before.replace(NEW_OPTIONS)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_users_changes_stay_and_a_second_run_changes_nothing(line_end, released, later_templates):
    edit("params.yaml", "  epochs: 40\n", "  # my reason\n  epochs: 7  # enough\n")
    edit("params.yaml", "  min_images: 20\n", "")
    edit("dvc.yaml", "      - reports/search.csv\n", "      - reports/search.csv  # why\n      - notes.md\n")
    edit("dvc.yaml", "  report:\n", "  # mine\n  plot:\n    cmd: python plot.py\n  report:\n")
    edit(".gitignore", "/models/\n", "/models/\n/secret\n")
    edit(".github/workflows/latentry.yml", "timeout-minutes: 120", "timeout-minutes: 5")
    for name in ("params.yaml", "dvc.yaml"):
        Path(name).write_text(Path(name).read_text(), newline=line_end)
    params = read_params(Path("params.yaml"))
    assert "+  min_images: 20" in latentry("upgrade")

    assert read_params(Path("params.yaml")) == params.replace(NEW_OPTIONS)
    assert "  # my reason\n  epochs: 7  # enough\n".replace("\n", line_end).encode() in Path("params.yaml").read_bytes()
    stages = load(text := Path("dvc.yaml").read_text())["stages"]
    assert (stages["plot"], stages["probe"]["cmd"]) == ({"cmd": "python plot.py"}, "latentry probe")
    assert {"notes.md", "a.json", "reports/search.csv"} & {*stages["report"]["deps"]} == {"notes.md", "a.json"}
    assert "# mine" in text and "# why" in text
    assert {"/secret", "/a.json"} <= {*Path(".gitignore").read_text().split()}
    workflow = Path(".github/workflows/latentry.yml").read_text()
    assert "timeout-minutes: 5" in workflow and "dvc repro --pull" in workflow
    once = texts()
    assert latentry("upgrade") == "The project's files are up to date.\n"
    assert texts() == once


def test_a_users_stage_with_a_new_stages_name_stops_it(released, later_templates):
    edit("dvc.yaml", "  report:\n", "  probe:\n    cmd: python probe.py\n  report:\n")
    before = texts()
    assert "Rename yours" in refusal("upgrade")
    assert texts() == before


@pytest.mark.parametrize(
    "users",
    [
        "a:\n    x: 5  # mine\n    space:\n      p:\n      - 1\n\n# about mine\nmine: {k: 1}",
        "a: {x: 5, space: {p: [1]}}  # mine\nb: {}\n# about mine\nmine:\n  k: 1\n",
        "mine: {k: 1}  # about mine\nb:\na:\n  space: {\n    p: [1]\n  }\n  x: 5  # mine\n",
    ],
)
def test_a_new_param_gets_its_default_and_not_the_templates_value(users):
    old = "a:\n  x: 1\n  space: {q: [2]}\n"
    new = "a:\n  first: 9\n  x: 1\n  space: {q: [2]}\n  y: auto  # why\n\nb:\n  z: [1]\n  losses: {l: 1}\n"
    merged = merging.merge_params(users, old, new, defaults := {"a.first": 1e-3, "a.y": None, "b.z": ()})
    assert load(merged) == {
        "a": {"first": 1e-3, "x": 5, "space": {"p": [1]}, "y": None},
        "b": {"z": [], "losses": {}},
        "mine": {"k": 1},
    }
    assert all(comment in merged for comment in ("# mine", "# about mine", "# why"))
    assert merging.merge_params(merged, old, new, defaults) == merged


def test_latentrys_comments_are_renewed_and_the_users_are_not():
    old, new = "a:\n  x: 1  # old\n  y: 1  # old\n", "a:\n  x: 1  # new\n  y: 1  # new\n"
    merged = merging.merge_params("a:\n  x: 2  # old\n  y: 2  # old, and mine\n", old, new, Params().flat())
    assert merged == "a:\n  x: 2  # new\n  y: 2  # old, and mine\n"


def test_git_stops_tracking_a_users_images(released):
    edit("params.yaml", "source: mnist-sample", "source: photos")
    Path("reports/figures").mkdir(parents=True)
    Path("reports/figures/samples.png").write_text("a face")
    commit(released)
    assert "Earlier commits still hold them" in latentry("upgrade")
    commit(released)
    assert shell(released, "git", "ls-files", "reports").split() == ["reports/.gitignore"]
    assert Path("reports/figures/samples.png").exists()
