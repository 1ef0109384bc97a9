"""Give an experiment its description, and saved views of its table of runs."""

import json
from typing import Any

from latentry.evaluation.selection import Rule
from latentry.tracking.differences import varying
from latentry.tracking.mlflow_environment import MlflowClient
from latentry.tracking.runs import DESCRIPTION
from latentry.tracking.store import every

VIEW = "mlflow.sharedViewState."
VIEWS = {"train": ("latentry-models", "Trained models"), "trial": ("latentry-trials", "Search trials")}
EXPERIMENTS_PAGE = "/#/experiments?workflowType=machine_learning"
MAX_PARAMS = 8
KEEP_VIEW = 'To keep its columns after Back or a reload, press "Override saved view" there once.'
ABOUT = """\
Variational autoencoders from latentry. `neg_elbo` = `reconstruction` + `kl`, in nats per image, and lower is better. \
Scores compare only between runs with the same validation data set and `likelihood.measure`.

- **final** runs train the models that are registered. Each is named for what differs from the first. \
Their `validation_*` and `test_*` metrics are of the weights that were kept, and `epoch/*` are the curves.
- A **search** holds short **trials**: `epochs_trained` says how short. \
The `winner` can be the `start` in spite of a better score: the search's description says why. \
The **2-D model** serves the report's plots alone.
- Choose by `validation_*`, never by `test_*`. A run's `metrics.json` has the other metrics, and the baselines.
"""


def save_views(client: MlflowClient, experiment: str, rule: Rule) -> None:
    """Save a view of each stage's runs, the best first, with the params that vary. An existing description stays."""
    found = client.get_experiment(experiment)
    wanted = {DESCRIPTION: found.tags.get(DESCRIPTION) or ABOUT}
    for stage, (key, title) in VIEWS.items():
        if runs := every(client.search_runs, [experiment], query := f"tags.stage = '{stage}'"):
            state = _table(rule, varying([run.data.params for run in runs])[:MAX_PARAMS], registered=stage == "train")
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
    """Describe a table in the UI's own terms, with what decides between runs in the columns that a laptop shows."""

    def columns(kind: str, *names: str) -> dict[str, int]:
        return {f"{kind}.`{name}`": 36 + 7 * len(name) for name in names}

    name, score = "attributes.`Run Name`", columns("metrics", f"validation_{rule.metric}")
    if rule.kl_budget:
        score |= columns("metrics", "validation_kl")
    varied, length = columns("params", *params), columns("metrics", "epochs_trained")
    if registered:
        widths = score | {"attributes.`Models`": 170} | varied | columns("tags", "verdict") | length
        widths |= {"attributes.`User`": 120, "attributes.`Dataset`": 380}
    else:
        widths = columns("tags", "winner", "start") | score | length | varied
    return {
        "orderByKey": next(iter(score)),
        "orderByAsc": not rule.higher_is_better,
        "selectedColumns": list(widths),
        "columnOrder": [name, *widths],
        "columnWidths": {name: 280 if registered else 130} | widths,
    }


def runs_page(client: MlflowClient, experiment: str | None) -> str:
    """Return what follows a server's address to open the experiment's runs, or else the list of experiments."""
    found = client.get_experiment_by_name(experiment) if experiment else None
    if found is None or found.lifecycle_stage == "deleted":
        return EXPERIMENTS_PAGE
    key = VIEWS["train"][0]
    view = f"&viewStateShareKey={key}" if VIEW + key in found.tags else ""
    return f"/#/experiments/{found.experiment_id}/runs?workflowType=machine_learning{view}"
