import dataclasses
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import REPOSITORY, latentry, refusal, shell

from latentry.cli import pipeline
from latentry.errors import UserError
from latentry.params.file import parse, read_params
from latentry.params.schema import Params
from latentry.params.typed import leaves
from latentry.stages.init import RECIPES, pipeline_files


def params_of(text, folder):
    (folder / "params.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_params(folder / "params.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", r"train\.epoch is not a param\. The nearest is train\.epochs"),
        ("train: {lr: 3}", r"nearest is train\.learning_rate"),
        ("beta: 3", r"nearest is objective\.beta"),
        ("train: {epochs: 2.5}", "must be a whole number"),
        ("train: {epochs: true}", "must be a whole number"),
        ("train: {epochs: 0}", "at least 1"),
        ("train: {learning_rate: .nan}", "must be a number"),
        ("train: {learning_rate: '0,001'}", 'not "0,001"'),
        ("objective: {beta: -1}", "at least 0"),
        ("objective: {schedule: cosine}", "one of constant, linear, sigmoid, cyclical"),
        ("model: {likelihood: gaussian}", "does not suit"),
        ("{data: {pixels: levels}, model: {likelihood: bernoulli}}", "does not suit"),
        ("selection: {rule: distortion}", "needs a budget"),
        ("registry: {name: 'a/b'}", "letters, digits"),
        ("tune: {space: {model: {latent: [2]}}}", r"nearest is tune\.space\.model\.latent_size"),
        ("tune: {space: {objective: {beta: [1, -1]}}}", "at least 0"),
        ("tune: {space: {objective: {beta: {low: 2, high: 1}}}}", "low below high"),
        ("tune: {space: {objective.beta: [1]}}", "must be nested"),
        ("tune: {space: {data: {pixels: [threshold]}}}", "cannot search"),
        ("tune: {space: {train: {clip_norm: {low: 1, high: null}}}}", "needs numbers"),
        ("{data: {pixels: levels}, tune: {trials: 2, space: {model: {network: [autoencoder-kl]}}}}", "do not compare"),
        ("{data: {size: 50}, model: {network: autoencoder-kl}}", "data.size must be a multiple"),
        ("tune: {trials: 2, show_betas: [0, 4], space: {objective: {beta: [0, 4]}}}", "too few"),
        ("seed: 1\nseed: 2", "line 2"),
        ("train:\n\tepochs: 2", "line 2"),
        ("", "it is empty"),
        ("seed: '1'", "Take its quotes off"),
        ("seed:\N{NO-BREAK SPACE}1\ndata: {}", "no-break spaces"),
        ("[1]", "key: value"),
        (b"# caf\xe9\nseed: 1", "UTF-8"),
    ],
)
def test_bad_params_are_refused_by_name(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        params_of(text, tmp_path)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_numbers_as_people_write_them(start, tmp_path):
    params = params_of(start + b"train:\r\n  learning_rate: 1e-3\r\n  epochs: 1e1\r\nobjective: {beta: 4}", tmp_path)
    assert (params.train.learning_rate, params.train.epochs, params.objective.beta) == (0.001, 10, 4.0)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.sampled_from(sorted(leaves(Params))),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
        lambda inner: (
            st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3) | st.floats(), inner, max_size=2)
        ),
        max_leaves=3,
    ),
)
def test_any_value_is_either_kept_or_refused_politely(name, value):
    section, _, key = name.rpartition(".")
    try:
        params = parse({section: {key: value}} if section else {key: value})
    except UserError as error:
        assert key in str(error)
    else:
        assert parse(dataclasses.asdict(params)) == params


def test_the_template_lists_every_param_at_its_default(tmp_path):
    text = pipeline_files("latent-diffusion")["params.yaml"]
    assert all(re.search(rf"^ *{name.split('.')[-1]}:", text, re.MULTILINE) for name in leaves(Params))
    quickstart = params_of(pipeline_files("quickstart")["params.yaml"], tmp_path)
    assert quickstart.replace({"tune.trials": 0, "tune.space": {}}) == Params()


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_repositorys_copies_have_not_drifted(recipe):
    files = pipeline_files(recipe)
    if recipe == "quickstart":  # its params.yaml is there to be edited
        assert (REPOSITORY / "dvc.yaml").read_text() == files["dvc.yaml"]
        assert files[".gitignore"] in (REPOSITORY / ".gitignore").read_text()
    else:
        assert {name: (REPOSITORY / "pipelines" / recipe / name).read_text() for name in files} == files


def test_the_help_names_every_recipe():
    assert [recipe for recipe in RECIPES if recipe not in pipeline.RECIPES] == []


def test_the_benchmarks_use_the_reference_recipe(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    from common import REFERENCE

    sections = ("data", "model", "objective", "train")
    assert REFERENCE.flat(*sections) == read_params(REPOSITORY / "pipelines/reference/params.yaml").flat(*sections)


def test_default_names_follow_the_data_and_the_pixels():
    assert Params().model_name == "vae-mnist-sample"
    assert (
        Params().replace({"data.source": "/a/My Photos/", "data.pixels": "levels"}).model_name == "vae-my-photos-levels"
    )


def test_init_checks_first_and_overwrites_nothing(here):
    assert "nearest is train.epochs" in refusal("init", "a", "--set", "train.epoch=1")
    assert "nearest is reference" in refusal("init", "a", "--recipe", "refrence")
    assert "Did you mean mnist" in refusal("init", "a", "--set", "data.source=minst")
    assert "data.source=PATH" in refusal("init", "a", "--recipe", "folder")
    assert not (here / "a").exists()
    (here / "photos").mkdir()
    latentry("init", "a", "--recipe", "folder", "--set", "data.source=photos", "--set", "train.learning_rate=1e-4")
    params = read_params(here / "a/params.yaml")
    assert (params.data.source, params.train.learning_rate) == (str(here / "photos"), 1e-4)
    assert "tune.space.objective.beta to null" in latentry("init", "b", "--set", "objective.beta=4")
    assert "nothing was written" in refusal("init", "a")
    assert shell(here / "a", "git", "status", "--porcelain") == ""


def test_help_imports_nothing_heavy_and_errors_have_no_traceback(here):
    imported = shell(here, sys.executable, "-c", "import sys, latentry.cli; print(*sys.modules)").split()
    assert not {"torch", "numpy", "mlflow", "pandas", "ruamel"} & set(imported)
    assert "latentry init" in shell(here, "latentry", "check", status=1)
