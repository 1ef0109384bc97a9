import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import REPOSITORY, latentry, refusal, shell

from latentry.cli import pipeline
from latentry.config.check import check_params
from latentry.config.components import known_options
from latentry.config.file import load_yaml, parse, read_params
from latentry.config.recipes import RECIPES, TEMPLATE, recipe_params, recipe_text
from latentry.config.schema import Params
from latentry.config.validation import flatten, hints
from latentry.data.prepared import resolve_pixels
from latentry.errors import UserError
from latentry.project.init import pipeline_files
from latentry.record import logged_params

OPTIONS = known_options(Params())


def params_of(text, folder):
    (folder / "params.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    check_params(params := read_params(folder / "params.yaml"))
    return params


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
        ("{data: {pixels: dynamic}, model: {likelihood: gaussian}}", "does not suit"),
        ("{data: {pixels: levels}, model: {likelihood: bernoulli}}", "does not suit"),
        ("selection: {rule: distortion}", "needs a budget"),
        ("registry: {name: 'a/b'}", "letters, digits"),
        ("tune: {space: {objective: {beta: [1, 2]}}}", "tune.space is no longer a param.*latentry upgrade"),
        ("objective: {perceptual: 0.5}", "objective.losses.*latentry upgrade"),
        ("generate: {frechet: true}", "generate.kid.*latentry upgrade"),
        ("objective: {reconstruction_weight: 0}", "nothing trains the decoder"),
        ("objective: {beta: {start: 2, low: 2, high: 1}}", "low below high"),
        ("train: {clip_norm: {start: 1, low: 1, high: null}}", "needs numbers"),
        ("train: {init_from: a, epochs: 0, flip: [true, false]}", "nothing to search"),
        ("{data: {pixels: levels}, model: {network: [conv, autoencoder-kl]}}", "do not compare"),
        ("{data: {size: 50}, model: {network: autoencoder-kl}}", "data.size must be a multiple"),
        ("{tune: {trials: 2, show_betas: [0, 4]}, objective: {beta: [1, 0, 4]}}", "too few"),
        ("model: {widht: 3}", r"nearest is model\.width"),
        ("model: {classes: 1}", r"model\.classes must be at least 2"),
        ("model: {pixel_scale: 0.1}", "needs model.likelihood gaussian"),
        ("data: {size: [8, 8, 8]}", "data.size must be a whole number or a list of 2"),
        ("trian: {epochs: 3}", "The nearest is train"),
        ("training: {epochs: 3}", "The nearest is train"),
        ("eval: {nll_samples: 3}", "The nearest is evaluate"),
        ("train: {epochs: 1e12}", "from 1 to 100,000"),
        ("train: {epochs: 1e12, max_steps: 1e12}", "at most 100,000,000"),
        ("mine: &a {b: *a}", "alias stands within itself"),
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


def test_a_section_of_the_users_own_is_accepted(tmp_path):
    text = "train: {epochs: 3}\ntrain_classifier: {epochs: 5}\nexport: {format: onnx}\nprobe: {seed: 1}"
    assert params_of(text, tmp_path) == Params().replace({"train.epochs": 3})


BOMBS = {
    "aliases": "mine:\n  a0: &a0 [x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)),
    "merges": "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
    "epochs": "train: {epochs: 1e12}",
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_params_past_a_limit_are_refused_under_a_cap_on_memory_and_time(bomb, here):
    (here / "params.yaml").write_text(BOMBS[bomb])
    output = shell(here, "bash", "-c", "ulimit -t 20 -d 2000000; exec latentry check", status=1)
    assert "100,000" in output


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_numbers_as_people_write_them(start, tmp_path):
    params = params_of(start + b"train:\r\n  learning_rate: 1e-3\r\n  epochs: 1e1\r\nobjective: {beta: 4}", tmp_path)
    assert (params.train.learning_rate, params.train.epochs, params.objective.beta) == (0.001, 10, 4.0)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.sampled_from(sorted(hints(Params) | {name: None for name in OPTIONS if name.startswith("model.")})),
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
        check_params(params := parse({section: {key: value}} if section else {key: value}))
    except UserError as error:
        assert key in str(error)
    else:
        assert parse(params.model_dump()).flat() == params.flat()


def test_the_template_has_every_param_at_its_default_with_a_sentence():
    defaults = {name: option.default for name, (option, _) in OPTIONS.items()} | Params().flat()
    assert parse(load_yaml(TEMPLATE)).flat() == defaults
    lines = re.findall(r"(?m)^(?:seed|  \w+):.*$", TEMPLATE)
    assert [line for line in lines if not re.search(r" # \w.*\.$", line)] == []


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_new_file_is_short_and_has_all_that_its_recipe_and_its_stages_need(recipe):
    values = load_yaml(text := recipe_text(recipe, {}))
    assert len(re.findall(r"(?m)^(?:seed|  \w+):.* # ", text)) == 1 + sum(len(values[k]) for k in values if k != "seed")
    assert len(re.findall(r"(?m)^(?:seed|  \w+):", text)) <= 55
    written, params = parse(values), recipe_params(recipe, {})
    assert (logged_params(written), written.space, written.tune) == (logged_params(params), params.space, params.tune)
    assert bool(written.space) == bool(written.tune.trials)
    stages = load_yaml(pipeline_files(recipe)["dvc.yaml"])["stages"].values()
    assert {name for stage in stages for name in stage.get("params", ())} <= {*values, *dict(flatten(values))}


def test_a_new_file_has_the_options_of_its_components_alone():
    model = load_yaml(recipe_text("quickstart", {"model.prior": "vamp", "model.network": "mlp"}))["model"]
    assert (model["pseudo_inputs"], {"blocks", "flow_steps"} & set(model)) == (100, set())


OWN_COMPONENTS = """
from torch import nn
from latentry.components.networks.conv import Conv

class Contrastive(nn.Module):
    def __init__(self, temperature: float = 0.07):
        super().__init__()

    def forward(self, latents):
        return latents.sum(1)

class Prior(nn.Module):
    def __init__(self, latent_size: int, width: int = 8):
        super().__init__()

class DeepPrior(nn.Module):
    def __init__(self, blocks: int = 8):
        super().__init__()

class MyConv(Conv):
    pass
"""


def test_an_own_option_may_not_take_one_of_latentrys_values_by_accident(here):
    (here / "own_options.py").write_text(OWN_COMPONENTS)
    with pytest.raises(UserError, match=r"`temperature`.*objective\.temperature"):
        params_of("objective: {losses: {'own_options:Contrastive': 1}}", here)
    with pytest.raises(UserError, match=r"`blocks`.*model\.blocks"):
        params_of("model: {prior: 'own_options:DeepPrior'}", here)
    assert params_of("model: {prior: 'own_options:Prior', network: 'own_options:MyConv', blocks: 1}", here).model.blocks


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


def test_default_names_follow_the_data_and_the_pixels():
    assert resolve_pixels(Params(), None).model_name == "vae-mnist-sample"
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
    assert "nothing was written" in refusal("init", "a")
    assert shell(here / "a", "git", "status", "--porcelain") == ""


def test_help_imports_nothing_heavy_and_errors_have_no_traceback(here):
    imported = shell(here, sys.executable, "-c", "import sys, latentry.cli; print(*sys.modules)").split()
    assert not {"torch", "numpy", "mlflow", "pandas", "ruamel"} & set(imported)
    assert "latentry init" in shell(here, "latentry", "check", status=1)
