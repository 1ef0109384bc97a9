"""A registered model records its project, so that another project with the same model name cannot take its aliases."""

from contextlib import suppress

import numpy as np

from latentry.tracking import mlflow_environment  # noqa: F401

# isort: split
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from latentry import fileio
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.project import identity
from latentry.tracking import store
from latentry.tracking.registry import Registry, is_registered
from latentry.tracking.store_address import address

OWNER, COMMIT = "project", "mlflow.source.git.commit"
VERSIONS_SEARCHED = 20


def check_name(name: str) -> None:
    """Stop before training if `name` is another project's."""
    if not address().is_own:
        with store.connect(create=True) as client:
            if is_registered(client, name):
                _check(Registry(client, name))


def own_registry(client: MlflowClient, name: str) -> Registry:
    """The registered model, made if need be, once it is known to be this project's."""
    ids = identity.project_ids()
    registry = Registry.create(client, name, {OWNER: ids[0]} if ids else {})
    # A project's own file is never closed to it, even if its git history was started afresh.
    if (address().is_own or _check(registry)) and ids and registry.note(OWNER) not in ids:
        registry.set_note(OWNER, ids[0])
    return registry


def _check(registry: Registry) -> bool:
    """Raise if the model is another project's. False if this project may use it, but cannot prove that it made it."""
    recorded, ids = registry.note(OWNER), identity.project_ids()
    # Release 0.2.0 recorded no project. Such a model gets an id of its own, for the message below.
    owner = recorded or fileio.digest(registry.client.get_registered_model(registry.name).creation_timestamp)
    if owner in ids or (recorded is None and _made_in_this_repository(registry)):
        return True
    # A project of that release has no written id, and its history may be shallow or rewritten.
    if not identity.written_ids() and not (recorded and ids) and _shares_images(registry):
        return False
    raise UserError(
        f"The model {registry.name} in this MLflow store belongs to another project. Set registry.name in "
        f"params.yaml to a name of your own.\nIf it is this project's, add the line {owner} to {identity.ID_FILE}, "
        "and commit that file."
    )


def _made_in_this_repository(registry: Registry) -> bool:
    versions, commits = registry.versions(), set()
    for version in versions[-VERSIONS_SEARCHED:]:
        with suppress(MlflowException):  # its run was deleted for good
            commits.add(registry.client.get_run(str(version.run_id)).data.tags.get(COMMIT, ""))
    return not versions or identity.has_any_commit(commits)


def _shares_images(registry: Registry) -> bool:
    """Most of some version's training images, or of ours: unrelated sets can share a blank image or a logo."""
    ours = Prepared.open().digests("train")
    for version in registry.versions()[:VERSIONS_SEARCHED]:
        with suppress(UserError):  # its files are lost
            theirs = registry.trained_on(version)
            if 2 * np.isin(ours, theirs).sum() > min(len(ours), len(theirs)):
                return True
    return False
