"""Lists and ranges in a param's own place."""

import pytest

from latentry.config.check import check_params
from latentry.config.file import load_yaml, parse, read_params
from latentry.config.recipes import recipe_params
from latentry.config.space import Range, read_space
from latentry.errors import UserError

SIZED = """
from torch import nn

class Sized(nn.Module):
    def __init__(self, sizes: tuple[int, ...] = (1,), gain: float = 1.0, untyped=None):
        super().__init__()

    def forward(self, images):
        return images.mean((1, 2, 3))
"""


def checked(text):
    check_params(params := parse(load_yaml(text)))
    return params


def test_the_first_entry_is_the_value_and_the_whole_is_searched():
    params = checked(
        "{data: {size: [8, 16]}, model: {width: [48, 16]}, objective: {beta: [2, 1]},"
        " train: {learning_rate: {start: 3e-3, low: 1e-3, high: 1e-2, log: true}}}"
    )
    assert (params.data.size, params.model.width, params.objective.beta) == ((8, 16), 48, 2)
    assert params.train.learning_rate == 3e-3
    expected = {"objective.beta": [1, 2], "model.width": [16, 48], "train.learning_rate": Range(1e-3, 1e-2, True)}
    assert read_space(params) == expected


def test_an_option_whose_value_is_a_list_is_not_searched(here):
    (here / "sized.py").write_text(SIZED)
    losses = "losses: {'sized:Sized': [0.5, 1]}"
    params = parse(load_yaml(f"objective: {{{losses}, sizes: [2, 3], gain: [2, 3], untyped: [2, 3]}}"))
    assert read_space(params) == {"objective.gain": [2, 3], "objective.losses.sized:Sized": [0.5, 1]}
    assert (params.objective.sizes, params.objective.gain, params.objective.untyped) == ([2, 3], 2, [2, 3])
    params = parse(load_yaml(f"objective: {{{losses}, sizes: [[2, 3], [4]]}}"))
    assert (params.objective.sizes, read_space(params)["objective.sizes"]) == ([2, 3], [(2, 3), (4,)])


def test_a_value_that_is_set_is_not_searched():
    def names(changes):
        return set(read_space(recipe_params("quickstart", changes)))

    others = {"model.latent_size", "objective.schedule", "train.learning_rate"}
    assert names({}) == others | {"objective.beta"}
    assert names({"objective.beta": 4}) == others


def test_dvcs_override_pins_a_list_and_a_range(tmp_path):
    from dvc.utils.hydra import apply_overrides

    file = tmp_path / "params.yaml"
    file.write_text("objective: {beta: [1, 2], warmup: [0.1, 0.2]}\nmodel: {width: {start: 8, low: 8, high: 64}}")
    apply_overrides(file, ["objective.beta=4", "model.width=16"])
    params = read_params(file)
    assert (params.objective.beta, params.model.width, [*read_space(params)]) == (4, 16, ["objective.warmup"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("objective: {beta: [1, -1]}", r"objective\.beta must be at least 0, not -1"),
        ("objective: {beta: []}", r"objective\.beta must be a number"),
        ("objective: {beta: {low: 1, high: 2}}", "needs its first trial's value"),
        ("objective: {beta: {start: 1, low: 1}}", "needs a high end"),
        ("objective: {beta: {start: 1, low: 1, hihg: 2}}", "no setting 'hihg'"),
        ("objective: {beta: {start: 3, low: 1, high: 2}}", "starts at 3, outside 1 to 2"),
        ("objective: {beta: {start: 1, low: 0, high: 2, log: true}}", "low above 0"),
        ("train: {device: [cpu, cuda]}", "cannot search train.device"),
        ("seed: [1, 2]", "seed must be a whole number"),
        ("model: {widht: [1, 2]}", r"nearest is model\.width"),
        ("tune: {trials: true}", r"tune\.trials must be a whole number"),
    ],
)
def test_a_bad_list_is_refused_by_name(text, message):
    with pytest.raises(UserError, match=message):
        checked(text)
