"""The `tune` stage searches the lists and ranges in params.yaml, and writes the winner for `train`."""

import shutil

from latentry.config.space import searched
from latentry.console import say
from latentry.project import paths
from latentry.project.inputs import read_inputs, require_labels
from latentry.search.results import keep_models, write_results
from latentry.tracking.parent import settle_parent


def run() -> None:
    settle_parent()
    params, data = read_inputs()
    require_labels(params, data)
    shutil.rmtree(paths.SEARCH, ignore_errors=True)
    if searched(params):
        from latentry.evaluation.rule_metric import require_rule_labels
        from latentry.search.tracked import run_search
        from latentry.tracking.ownership import check_name

        check_name(params.model_name)
        require_rule_labels(params, data.split("train"), data.split("validation"))
        history = run_search(params, data)
        keep_models(params, history)
        write_results(history.search, history.trials)
        say(history.search.tags["summary"])
    else:
        write_results(None, [])
        say("No search: " + ("every param has one value." if params.tune.trials else "tune.trials is 0."))
