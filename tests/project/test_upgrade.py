"""`latentry upgrade` on the files that 0.3.0's `init` wrote. tests/slow/test_released.py runs 0.3.0 itself."""

import shutil
from pathlib import Path

import pytest
from projects import latentry, refusal
from ruamel.yaml import YAML

from latentry.project import graph, upgrade
from latentry.project.init import pipeline_files

WORKFLOW = ".github/workflows/latentry.yml"
PARAMS = """# mine
seed: 3
data: {pixels: auto}
train: {epochs: 7}  # enough
selection: {rule: elbo}
tune:
  trials: 0
  search: halving
  share: null
  space: {}
"""


def load(text):
    return YAML(typ="safe", pure=True).load(text)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def texts():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def released(here):
    old = {path.name: path.read_text() for path in (graph.TEMPLATES / "0.3.0").iterdir()}
    files = {
        "params.yaml": PARAMS,
        "dvc.yaml": old["stages.yaml"] + old["stages-diffusion.yaml"],
        ".gitignore": old["gitignore"],
        ".dvcignore": "__pycache__/\n\n" + old["dvcignore"],
        WORKFLOW: old["workflow.yml"],
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return here


@pytest.fixture
def later_templates(tmp_path_factory, monkeypatch):
    """Templates with a new stage, dep and ignore rule, and without a dep."""
    folder = shutil.copytree(graph.TEMPLATES, tmp_path_factory.mktemp("later") / "templates")
    edit(folder / "stages.yaml", "  report:\n", "  probe:\n    cmd: latentry probe\n    outs: [a.json]\n  report:\n")
    edit(folder / "stages.yaml", "      - reports/search.csv\n", "      - a.json\n")
    edit(folder / "gitignore", "/models/\n", "/models/\n/a.json\n")
    monkeypatch.setattr(graph, "TEMPLATES", folder)
    graph.template_stages.cache_clear()
    yield
    graph.template_stages.cache_clear()


def test_an_untouched_project_gets_todays_files_and_no_new_params(released):
    today = pipeline_files("latent-diffusion") | {WORKFLOW: graph.template("workflow.yml")}
    assert "+++ b/dvc.yaml" in latentry("upgrade")
    for name in ("dvc.yaml", ".gitignore", ".dvcignore", WORKFLOW):
        assert Path(name).read_text() == today[name]
    assert Path("params.yaml").read_text() == PARAMS.replace("  space: {}\n", "")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_users_changes_stay_and_a_second_run_changes_nothing(line_end, released, later_templates):
    edit("dvc.yaml", "      - reports/search.csv\n", "      - reports/search.csv  # why\n      - notes.md\n")
    edit("dvc.yaml", "  report:\n", "  # mine\n  plot:\n    cmd: python plot.py\n  report:\n")
    edit(".gitignore", "/models/\n", "/models/\n/secret\n")
    edit(WORKFLOW, "timeout-minutes: 120", "timeout-minutes: 5")
    Path("dvc.yaml").write_text(Path("dvc.yaml").read_text(), newline=line_end)
    latentry("upgrade")

    assert f"  plot:{line_end}".encode() in Path("dvc.yaml").read_bytes()
    stages = load(text := Path("dvc.yaml").read_text())["stages"]
    assert (stages["plot"], stages["probe"]["cmd"]) == ({"cmd": "python plot.py"}, "latentry probe")
    assert {"notes.md", "a.json", "reports/search.csv"} & {*stages["report"]["deps"]} == {"notes.md", "a.json"}
    assert "# mine" in text and "# why" in text
    assert {"/secret", "/a.json"} <= {*Path(".gitignore").read_text().split()}
    assert Path(WORKFLOW).read_text() == graph.template("workflow.yml").replace("minutes: 120", "minutes: 5")
    once = texts()
    assert latentry("upgrade") == "The project's files are up to date.\n"
    assert texts() == once


def test_a_new_project_records_its_release_so_nothing_is_merged_into_it(here):
    latentry("init", ".")
    edit(".gitignore", ".*.latentry.json\n", "")
    assert latentry("upgrade") == "The project's files are up to date.\n"


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("  report:\n", "  probe:\n    cmd: python probe.py\n  report:\n", "Rename yours"),
        (", models/search/trials.json]", "]", "0.2.0 or earlier. Install latentry 0.3.0"),
        ("    outs: [.stamps]\n", "    outs: [.stamps]\n    meta: {release: 9.0.0}\n", "from latentry 9.0.0"),
    ],
)
def test_a_project_that_cannot_be_upgraded_is_left_as_it_is(old, new, advice, released, later_templates):
    edit("dvc.yaml", old, new)
    before = texts()
    assert advice in refusal("upgrade")
    assert texts() == before


def test_the_lock_follows_rewritten_params_only_where_it_was_up_to_date(released):
    stages = {"train": {"train": {"epochs": 7}, "seed": 3}, "tune": {"train": {"epochs": 6}}}
    lock = {name: {"cmd": name, "params": {"params.yaml": params}} for name, params in stages.items()}
    YAML().dump({"schema": "2.0", "stages": lock}, Path("dvc.lock"))
    upgraded = load(upgrade._upgraded_lock("seed: 3\ntrain: {passes: 7}\n"))["stages"]
    assert upgraded["train"]["params"]["params.yaml"] == {"train": {"passes": 7}, "seed": 3}
    assert upgraded["tune"] == lock["tune"]


@pytest.mark.parametrize("extras", ["", "[s3]", "[diffusion,s3]"])
@pytest.mark.parametrize("line", ["./vendor/latentry-0.0.1-py3-none-any.whl{}", "latentry{} @ git+https://host/a@1"])
def test_the_renewed_wheel_keeps_the_extras_that_the_user_asked_for(line, extras, released):
    Path("requirements.txt").write_text(f"{line.format(extras)}  # see [1]\nscipy\n")
    latentry("upgrade")
    (wheel,) = Path("vendor").iterdir()
    assert Path("requirements.txt").read_text() == f"./vendor/{wheel.name}{extras}\nscipy\n"
