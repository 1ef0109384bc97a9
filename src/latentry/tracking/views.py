"""How the UI presents an experiment: its description, and saved views of the runs table."""

import json
from typing import Any

from latentry.tracking import mlflow_environment  # noqa: F401

# isort: split
from mlflow import MlflowClient

from latentry.evaluation.selection import Rule
from latentry.tracking.differences import varying
from latentry.tracking.store import every

VIEW, NOTE = "mlflow.sharedViewState.", "mlflow.note.content"
VIEWS = {"train": ("latentry-models", "Trained models"), "trial": ("latentry-trials", "Search trials")}
EXPERIMENTS_PAGE = "/#/experiments?workflowType=machine_learning"
MOST_PARAMS = 8
DESCRIPTION = """\
Variational autoencoders from latentry. `neg_elbo` = `reconstruction` + `kl`, in nats per image, and lower is better. \
Scores compare only between runs with the same validation data set and `likelihood.measure`.

- **final** runs train the models that are registered. Each is named for what differs from the first. \
Their `validation_*` and `test_*` metrics are of the weights that were kept, and `epoch/*` are the curves.
- A **search** holds short **trials**: `epochs_trained` says how short. \
The `winner` can be the starting params in spite of a better score: the search's `summary` tag says why. \
The **2-D model** serves the report's plots alone.
- Choose by `validation_*`, never by `test_*`. `baseline_*` are simple methods on the same images.
"""


def save_views(client: MlflowClient, experiment: str, rule: Rule) -> None:
    """Each has a stage's runs, the best first, with the params that vary. A description that is there stays."""
    found = client.get_experiment(experiment)
    wanted = {NOTE: found.tags.get(NOTE) or DESCRIPTION}
    for stage, (key, title) in VIEWS.items():
        if runs := every(client.search_runs, [experiment], query := f"tags.stage = '{stage}'"):
            state = _table(rule, varying([run.data.params for run in runs])[:MOST_PARAMS], registered=stage == "train")
            view = {
                "name": title,
                "createdAt": found.creation_time,
                "state": json.dumps(state | {"searchFilter": query}),
            }
            wanted[VIEW + key] = json.dumps(view)
    for name, value in wanted.items():
        if found.tags.get(name) != value:
            client.set_experiment_tag(experiment, name, value)


def _table(rule: Rule, params: list[str], registered: bool) -> dict[str, Any]:
    """In the UI's own words for the state of its table. Each column is as wide as its heading."""
    metrics = dict.fromkeys([f"validation_{rule.metric}", *["validation_kl"] * bool(rule.kl_budget), "epochs_trained"])
    named = {"metrics": metrics, "params": params, "tags": ["verdict" if registered else "winner"]}
    widths = {f"{kind}.`{name}`": 36 + 7 * len(name) for kind, names in named.items() for name in names}
    order = {"orderByKey": next(iter(widths)), "orderByAsc": not rule.higher_is_better}
    if registered:
        widths = {"attributes.`Models`": 170} | widths | {"attributes.`Dataset`": 380}
    name = "attributes.`Run Name`"
    return order | {
        "selectedColumns": list(widths),
        "columnOrder": [name, *widths],
        "columnWidths": {name: 320} | widths,
    }


def runs_page(client: MlflowClient, experiment: str | None) -> str:
    """What follows a server's address to open the experiment's runs, or else the list of experiments."""
    found = client.get_experiment_by_name(experiment) if experiment else None
    if found is None or found.lifecycle_stage == "deleted":
        return EXPERIMENTS_PAGE
    key = VIEWS["train"][0]
    view = f"&viewStateShareKey={key}" * (VIEW + key in found.tags)
    return f"/#/experiments/{found.experiment_id}/runs?workflowType=machine_learning{view}"
