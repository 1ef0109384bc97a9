"""Time `dvc repro` stage by stage beside release 0.3.0. By default it is the quickstart's, which is `make run`.

Both releases run from a compiled copy of their source, as an installed one does, each time in a new project.
"""

import argparse
import compileall
import itertools
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
RELEASED, COMMIT = "0.3.0", "a159b03"


def environments(scratch):
    (old := scratch / "old").mkdir()
    archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=old, check=True)
    new = shutil.copytree(REPOSITORY / "src", scratch / "new")
    compileall.compile_dir(scratch, quiet=1, force=True)
    return {RELEASED: {"PYTHONPATH": str(old / "src")}, "Now": {"PYTHONPATH": str(new)}}


def repro(project, variables, recipe, settings, stages):
    """Return the seconds of each stage and of the whole, and the model's score."""
    options = {"env": os.environ | variables, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    init = ["latentry", "init", project, "--recipe", recipe, *(f"--set={one}" for one in settings)]
    subprocess.run(init, check=True, **options)
    marks, lines = [("DVC's start", time.perf_counter())], []
    with subprocess.Popen(["dvc", "repro", *stages], cwd=project, **options) as dvc:
        for line in dvc.stdout:
            lines.append(line)
            if line.startswith("Running stage"):
                marks.append((line.split("'")[1], time.perf_counter()))
    marks.append(("", time.perf_counter()))
    if dvc.returncode:
        raise SystemExit(f"dvc repro failed:\n{''.join(lines)}")
    seconds = {stage: end - start for (stage, start), (_, end) in itertools.pairwise(marks)}
    seconds |= {"**In all**": marks[-1][1] - marks[0][1]}
    nats = json.loads((project / "reports/metrics.json").read_text())["validation"]["neg_elbo"]
    return seconds | {"Validation negative ELBO, in nats": nats}


def main(rounds, **pipeline):
    with tempfile.TemporaryDirectory() as scratch:
        releases = environments(Path(scratch))
        results = {name: [] for name in releases}
        for number, (name, variables) in enumerate([*releases.items()] * rounds):
            results[name].append(repro(Path(scratch, f"project-{number}"), variables, **pipeline))
    medians = [{row: statistics.median(one[row] for one in runs) for row in runs[0]} for runs in results.values()]
    print(f"| Seconds | {' | '.join(results)} | Now, as a share of {RELEASED} |\n|---|{'--:|' * (len(results) + 1)}")
    for row in medians[0]:
        cells = " | ".join(f"{one[row]:.1f}" for one in medians)
        print(f"| {row} | {cells} | {medians[1][row] / medians[0][row]:.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="The releases take turns, and medians are shown.")
    parser.add_argument("--recipe", default="quickstart")
    parser.add_argument("--set", action="append", default=[], dest="settings", metavar="SECTION.KEY=VALUE")
    parser.add_argument("stages", nargs="*", help="Stop after this stage: evaluate, or a later one.")
    main(**vars(parser.parse_args()))
