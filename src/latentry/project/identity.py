"""Tell one project from another. Clones, moved folders and DVC's temporary copies are the same project."""

import uuid

from latentry.project import paths
from latentry.project.graph import output_of

ID_FILE = ".dvc/latentry-project"


def new_id_file() -> str:
    return f"# Tells this project from others on a shared MLflow store. Keep it in git.\n{uuid.uuid4().hex}\n"


def project_ids() -> list[str]:
    """List the ids in ID_FILE, and then git's first commits, by which a project without that file is known."""
    path, git = paths.root() / ID_FILE, ("git", "-C", str(paths.root()))
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.exists() else []
    ids = [word for line in lines for word in line.partition("#")[0].split()]
    if output_of(*git, "rev-parse", "--is-shallow-repository").strip() == "false":
        ids += output_of(*git, "rev-list", "--max-parents=0", "HEAD").split()[::-1]
    return ids
