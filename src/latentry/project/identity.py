"""What tells one project from another. Clones, moved folders and DVC's temporary copies are the same project."""

import subprocess
import uuid

from latentry.project import paths

ID_FILE = ".dvc/latentry-project"


def new_id_file() -> str:
    return f"# Tells this project from others on a shared MLflow store. Keep it in git.\n{uuid.uuid4().hex}\n"


def written_ids() -> list[str]:
    """A project made by release 0.2.0 has none."""
    path = paths.root() / ID_FILE
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.exists() else []
    return [word for line in lines for word in line.partition("#")[0].split()]


def project_ids() -> list[str]:
    """The written ids and then git's first commits, which a shallow clone lacks. The first is the one to record."""
    whole = _git("rev-parse", "--is-shallow-repository") == ["false"]
    return written_ids() + (_git("rev-list", "--max-parents=0", "HEAD")[::-1] if whole else [])


def has_any_commit(commits: set[str]) -> bool:
    return not commits.isdisjoint(_git("rev-list", "--all", "--reflog"))


def _git(*words: str) -> list[str]:
    done = subprocess.run(["git", "-C", paths.root(), *words], capture_output=True, text=True, check=False)
    return done.stdout.split() if done.returncode == 0 else []
