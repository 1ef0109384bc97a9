"""Run the gate command, which returns its exit status."""

import contextlib
import math
import re
from pathlib import Path

from latentry import fileio
from latentry.errors import UserError
from latentry.evaluation.gate import Metrics, flaws, judge, read_metrics
from latentry.project import paths

REGISTERED = r"models:/.*|[\w.-]+(@[\w-]+|/\d+)"


def gate(
    baseline: str, candidate: str | None, tolerance: float | None, accept: bool, trust: bool, allow_identical: bool
) -> int:
    if tolerance is not None and not math.isfinite(tolerance):
        raise UserError(f"--tolerance takes a finite number, not {tolerance}.")
    path, metrics = Path(baseline), Path(candidate or paths.METRICS)
    is_model = path.expanduser().is_dir() or (not path.exists() and re.fullmatch(REGISTERED, baseline))
    if accept:
        if is_model:
            raise UserError(f"{baseline} is not a baseline file, and --accept writes one. To move an alias: `promote`.")
        _accept(path, metrics)
        return 0
    if is_model:
        from latentry.cli.commands.gate_models import gate_models

        if candidate and metrics.is_file():
            raise UserError("Against a model, --candidate is a model too: a folder or NAME/VERSION. Or leave it out.")
        judgement = gate_models(baseline, candidate, tolerance, trust, allow_identical)
    elif not path.exists():
        raise UserError(
            f"There is no baseline at {baseline}. Add --accept to this command to make it, and commit it, "
            "or name a model's folder or NAME@ALIAS."
        )
    elif metrics.exists() and path.samefile(metrics):
        raise UserError(f"{baseline} is the candidate itself. Give an earlier metrics.json, or NAME@ALIAS.")
    else:
        judgement = judge(read_metrics(path), _read_candidate(metrics), tolerance)
    print(judgement.markdown)
    return judgement.status


def _read_candidate(path: Path) -> Metrics:
    """Read a metrics.json. A pipeline's own must be of that pipeline's present model, params, code and images."""
    metrics, home = read_metrics(path), path.absolute().parent.parent
    if path.absolute() == home / paths.METRICS and (home / paths.PARAMS).exists():
        from latentry.project.inputs import read_inputs
        from latentry.project.provenance import require_current_metrics, require_current_model

        with contextlib.chdir(home):
            params, data = read_inputs()
            require_current_model(params, data)
            require_current_metrics(metrics, params, data)
    return metrics


def _accept(baseline: Path, candidate: Path) -> None:
    """Copy the candidate over the baseline, which may be any metrics.json, since git brings it without a receipt."""
    if found := flaws(_read_candidate(candidate)):
        raise UserError(f"{candidate} cannot be a baseline: {found[0]}.")
    known = {}
    if baseline.exists():
        try:
            read_metrics(baseline)
        except UserError:
            raise UserError(
                f"{baseline} is not a baseline, so it was not replaced. Move it, or give another path."
            ) from None
        known[baseline.name] = fileio.file_digest(baseline)
    with fileio.new_result(baseline, known=known) as draft:
        (draft / baseline.name).write_bytes(candidate.read_bytes())
    print(f"{baseline} now holds {candidate}. Commit it.")
