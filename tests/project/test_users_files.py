"""Nothing that latentry did not write is deleted or overwritten, and git gets none of a user's images."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from projects import REPOSITORY, commit, latentry, refusal, set_params, shell, stages

from latentry.project import paths
from latentry.project.graph import GRAPH, outputs, read_stages
from latentry.project.ownership import files_in, replacing
from latentry.project.running import run_stage


def put(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


@pytest.mark.parametrize(
    "name", ["reports/figures/mine.png", "models/vae/config.json", "data/prepared/a/b", "reports/index.html", "models"]
)
def test_init_refuses_a_folder_with_files_where_it_writes(name, here):
    mine = put(f"old/{name}")
    assert str(mine) in refusal("init", "old")
    assert files_in([Path("old")]) == [mine]


def test_init_accepts_files_elsewhere(here):
    for name in ("data/photos/a.png", "reports/notes.md", "models/mine.pt", "models/vae/.DS_Store"):
        put(name)
    latentry("init", ".")
    latentry("check")


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("reports/figures/mine.png", "report"),
        ("reports/figures/samples.png", "report"),
        ("models/search/notes/.todo", "tune"),
        ("models/vae/config.json", "train"),
        ("reports/search.csv", "tune"),
        ("data/fetched/mine.npy", "fetch"),
    ],
)
def test_a_file_among_the_outputs_stops_check_and_its_stage(name, stage, project):
    mine = put(name)
    for command in ("check", stage):
        assert refusal(command).splitlines()[1:-1] == [f"  {name}"]
    assert mine.read_text() == "mine"
    mine.unlink()
    latentry("check")


def test_a_committed_file_or_a_copy_of_an_output_is_still_the_users(project):
    shutil.copy("reports/figures/samples.png", "reports/figures/best.png")
    put("dvc.lock", "stages: {report: {outs: [{path: reports/figures, md5: 0.dir}]}}")
    shell(project, "git", "add", "--force", "reports/figures/best.png")
    commit(project)
    assert "best.png" in refusal("check")


def test_clutter_and_a_users_drafts_are_left_alone(project):
    put("reports/figures/.DS_Store")
    drafts = [put("reports/metrics.json.part"), put("baseline.json.part")]
    stages("check", "evaluate")
    latentry("gate", "--accept")
    assert [draft.read_text() for draft in drafts] == ["mine", "mine"]


def test_pull_replaces_no_dead_link(project):
    Path("out").mkdir()
    Path("out/config.json").symlink_to("on-another-disk")
    assert "already exists" in refusal("pull", "models/vae", "out")
    assert files_in([Path("out")]) == [Path("out/config.json")]


def test_a_killed_stages_files_are_told_from_the_users(here):
    latentry("init", ".")
    script = """
import os, pathlib
from latentry.project.running import run_stage
def work():
    os.makedirs("data/prepared")
    pathlib.Path("data/prepared/train.npy").write_text("half")
    os.kill(os.getpid(), 9)
run_stage("latentry prepare", work)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -9
    put("data/prepared/mine.npy")
    assert refusal("check").splitlines()[1:-1] == ["  data/prepared/mine.npy"]


def test_a_file_saved_among_a_stages_outputs_while_it_writes_them_stays_the_users(project):
    def report():
        with replacing(paths.FIGURES) as draft:
            put(draft / "new.png", "latentry's")
            put("reports/figures/mine.png")

    run_stage("latentry report", report)
    assert sorted(path.name for path in paths.FIGURES.iterdir()) == ["mine.png", "new.png"]
    run_stage("latentry train", lambda: put("models/vae/notes.txt"))
    assert refusal("check").splitlines()[1:-1] == ["  models/vae/notes.txt", "  reports/figures/mine.png"]


def test_the_recipes_committed_results_are_latentrys(here):
    shutil.copytree(REPOSITORY / "pipelines/reference", "recipe", ignore=shutil.ignore_patterns(".*", "*.lock"))
    shell(here, "git", "init")
    commit(here)
    with contextlib.chdir("recipe"):
        put("reports/figures/mine.png")
        assert refusal("check").splitlines()[1:-1] == ["  reports/figures/mine.png"]


def test_git_gets_numbers_and_dvc_sees_every_output(project):
    from dvc.repo import Repo

    put("reports/diffusion/real.png"), put("reports/diffusion/index.html"), put("reports/diffusion/metrics.json")
    commit(project)
    tracked = shell(project, "git", "ls-files", "reports", "data", "models").split()
    assert tracked == [f"reports/{n}" for n in (".gitignore", "diffusion/metrics.json", "metrics.json", "search.csv")]
    written = files_in(path for stage in read_stages(GRAPH).values() for path in outputs(stage))
    with Repo() as repository:
        assert [file for file in written if repository.dvcignore.is_ignored_file(str(file.resolve()))] == []


def test_a_project_runs_without_its_source_but_not_at_another_size(project):
    images = Path("data/fetched/images.npy").read_bytes()
    latentry("check")
    stamp = Path(".stamps/fetch").read_text()
    Path("digits.npz").unlink()
    assert "not on this machine" in latentry("check")
    assert Path(".stamps/fetch").read_text() == stamp
    shutil.rmtree("data/fetched")  # as DVC does
    stages("check", "fetch", "fetch", "check")
    assert Path("data/fetched/images.npy").read_bytes() == images
    set_params(project, data__size=14)
    assert "set data.size back to null" in refusal("check")


def test_every_data_param_but_pixels_is_in_the_fetch_stamp(project):
    def stamp(**changes):
        set_params(project, **changes)
        latentry("check")
        return Path(".stamps/fetch").read_text()

    assert stamp() == stamp(data__pixels="threshold") != stamp(data__channels=3)


def test_dvc_takes_no_template_or_fixture_for_a_pipeline():
    assert [path for folder in ("src", "tests") for path in (REPOSITORY / folder).rglob("dvc.yaml")] == []
