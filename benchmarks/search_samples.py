"""Compare the choice of `folder`'s default search with a grid that was trained in full, at a reduced budget.

PROJECT is a `folder` project whose `prepare` stage has run. Every number is the KID of samples on its validation split.
The grid has seed 0 and the searches seed 1, so no search sees the run by which its choice is judged. Each run is kept
in the project's search_samples.json, and is not repeated.
"""

import argparse
import contextlib
import itertools
from pathlib import Path

from search_replay import replay

from latentry import fileio
from latentry.config.space import read_space, starting_values
from latentry.evaluation.selection import Rule
from latentry.project.inputs import read_inputs, training_split
from latentry.record import describe
from latentry.training.vae_run import VaeRun

KEPT = Path("search_samples.json")
SIZE, BETA = "model.latent_size", "objective.beta"


def compare(budget):
    params, data = read_inputs()
    train, space = training_split(params, data), read_space(params)
    kept, start = fileio.read_json(KEPT) if KEPT.exists() else {}, starting_values(params, space)

    def run(choice, share=1.0, seed=0):
        """Return the validation metrics of the run's best epoch."""
        if (key := f"{describe(choice)}, {budget * share:.4f} of a run, seed {seed}") not in kept:
            training = VaeRun(params.replace(choice | {"seed": seed}), train, data.split("validation"), budget * share)
            list(training.epochs())
            kept[key] = {name.removeprefix("validation_"): value for name, value in training.best.items()}
            fileio.write_json(KEPT, kept)
        return kept[key]

    def kid(choice, label=""):
        found = run(choice)
        print(f"{label}{describe(choice)}: {found['sample_kid']:.1f} ± {found['sample_kid_stderr']:.1f}", flush=True)
        return found["sample_kid"]

    def chosen(first):
        """Return what the search chooses if `first` is put at the head of the recipe's lists."""
        lists = {name: list(dict.fromkeys([first[name], *values])) for name, values in space.items()}
        searched = params.replace(first | {"seed": 1}).model_copy(update={"space": lists})
        return replay(searched, run, Rule.of(params, train["images"].shape[1:]))[1].winner[0].choice

    best = min(kid(start | {SIZE: size, BETA: beta}) for size, beta in itertools.product(space[SIZE], space[BETA]))
    print(f"The search's choice is {kid(chosen(start), 'Chosen: ') - best:.1f} above the grid's best.")
    poor = start | {SIZE: 4, BETA: 100 * start[BETA]}
    before, after = kid(poor, "A poor start: "), kid(chosen(poor), "Chosen from there: ")
    print(f"From the poor start, the search recovers {(before - after) / (before - best):.0%} of the gap.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument(
        "--budget", type=float, default=0.2, help="the length of a full run, as a share of the recipe's"
    )
    given = parser.parse_args()
    with contextlib.chdir(given.project):
        compare(given.budget)
