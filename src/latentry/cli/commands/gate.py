"""The gate and selfcheck commands. Each returns its exit status."""

import math
from pathlib import Path

from latentry import fileio
from latentry.errors import UserError
from latentry.evaluation.gate import flaws, judge, read_metrics


def gate(baseline: Path, candidate: Path, tolerance: float | None, accept: bool) -> int:
    if tolerance is not None and not math.isfinite(tolerance):
        raise UserError(f"--tolerance takes a number of nats, not {tolerance}.")
    metrics = read_metrics(candidate)
    if accept:
        if found := flaws(metrics):
            raise UserError(f"{candidate} cannot be a baseline: {found[0]}.")
        if baseline.exists() and not (baseline.is_file() and b'"protocol"' in baseline.read_bytes()):
            raise UserError(f"{baseline} is not a baseline, so it was not replaced. Move it, or give another path.")
        fileio.write_files({baseline: candidate.read_bytes()})
        print(f"{baseline} now holds {candidate}. Commit it.")
        return 0
    if not baseline.exists():
        raise UserError(f"There is no baseline at {baseline}. Add --accept to this command to make it, and commit it.")
    judgement = judge(read_metrics(baseline), metrics, tolerance)
    print(judgement.markdown)
    return 1 if judgement.faults else 0


def selfcheck() -> int:
    from latentry.evaluation.selfcheck import drifts

    if found := drifts():
        print("**Evaluation has changed**, so no metric can be trusted. On the frozen weights:")
        print("\n".join(f"- {line}" for line in found))
        return 1
    print("The frozen weights score what they were recorded to.")
    return 0
