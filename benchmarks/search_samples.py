"""Compare the choice of `folder`'s default search with a grid of shortened runs.

PROJECT is a `folder` project whose `prepare` stage has run. Every number is the KID of samples on its validation split.
The grid has seed 0 and the searches seed 1. The grid's best and each choice are then trained again with further seeds,
since the best of nine noisy runs was also the luckiest. Each run is kept in the project's search_samples.json, and is
not repeated.
"""

import argparse
import contextlib
import itertools
import statistics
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
GRID_SEED, SEARCH_SEED, FURTHER_SEEDS = 0, 1, (2, 3)


def compare(budget, search_budget):
    params, data = read_inputs()
    train, space = training_split(params, data), read_space(params)
    kept, start = fileio.read_json(KEPT) if KEPT.exists() else {}, starting_values(params, space)

    def run(choice, share, seed):
        """Return the validation metrics of the run's best epoch."""
        if (key := f"{describe(choice)}, {share:.4f} of a run, seed {seed}") not in kept:
            training = VaeRun(params.replace(choice | {"seed": seed}), train, data.split("validation"), share)
            list(training.epochs())
            kept[key] = {name.removeprefix("validation_"): value for name, value in training.best.items()}
            fileio.write_json(KEPT, kept)
        return kept[key]

    def kids(label, choice, seeds):
        found = [run(choice, budget, seed)["sample_kid"] for seed in seeds]
        print(f"{label}, {describe(choice)}: {', '.join(f'{one:.1f}' for one in found)}", flush=True)
        return found

    def chosen(first):
        """Return what the search chooses if `first` is put at the head of the recipe's lists."""
        lists = {name: list(dict.fromkeys([first[name], *values])) for name, values in space.items()}
        searched = params.replace(first | {"seed": SEARCH_SEED}).model_copy(update={"space": lists})
        rule = Rule.of(params, train["images"].shape[1:])
        _, decision = replay(searched, lambda choice, share, seed: run(choice, search_budget * share, seed), rule)
        return decision.winner[0].choice

    grid = [start | {SIZE: size, BETA: beta} for size, beta in itertools.product(space[SIZE], space[BETA])]
    poor = start | {SIZE: 4, BETA: 100 * start[BETA]}
    judged = {
        "The grid's best": min(grid, key=lambda choice: kids("Grid", choice, [GRID_SEED])),
        "The search's choice": chosen(start),
        "A poor start": poor,
        "The choice from there": chosen(poor),
    }
    repeats = [kids(label, choice, FURTHER_SEEDS) for label, choice in judged.items()]
    best, choice, before, after = map(statistics.fmean, repeats)
    error = (sum(map(statistics.variance, repeats[:2])) / len(FURTHER_SEEDS)) ** 0.5
    print(f"The search's choice is {choice - best:.1f} above the grid's best, with a standard error of {error:.1f}.")
    print(f"From the poor start, the search recovers {(before - after) / (before - best):.0%} of the gap.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("--budget", type=float, default=0.2, help="a run of the grid, as a share of the recipe's")
    parser.add_argument("--search-budget", type=float, default=1, help="the trials, as a share of their usual length")
    given = parser.parse_args()
    with contextlib.chdir(given.project):
        compare(given.budget, given.search_budget)
