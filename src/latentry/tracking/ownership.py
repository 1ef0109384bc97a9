"""A registered model records its project, so that another project with the same model name cannot take its aliases."""

from latentry import fileio
from latentry.errors import UserError
from latentry.project import identity
from latentry.tracking import store
from latentry.tracking.mlflow_environment import MlflowClient
from latentry.tracking.registry import Registry, is_registered
from latentry.tracking.store_address import address

OWNER = "project"


def check_name(name: str) -> None:
    """Stop before training if `name` is another project's."""
    if not address().is_own:
        with store.connect(create=True) as client:
            if is_registered(client, name):
                _require_owned(Registry(client, name))


def own_registry(client: MlflowClient, name: str) -> Registry:
    """Open the registered model `name`, making it if need be, and refuse one that is another project's."""
    ids = identity.project_ids()
    registry = Registry.create(client, name, {OWNER: ids[0]} if ids else {})
    if not address().is_own:  # a project's own file is never closed to it, even if its git history was started afresh
        _require_owned(registry)
    if ids and registry.note(OWNER) not in ids:
        registry.set_note(OWNER, ids[0])
    return registry


def _require_owned(registry: Registry) -> None:
    recorded = registry.note(OWNER)
    # A model that records no project gets an id of its own, which a project can claim.
    owner = recorded or fileio.digest(registry.client.get_registered_model(registry.name).creation_timestamp)
    if owner not in identity.project_ids() and (recorded or registry.versions()):
        raise UserError(
            f"The model {registry.name} in this MLflow store belongs to another project. Set registry.name in "
            f"params.yaml to a name of your own.\nIf it is this project's, add the line {owner} to {identity.ID_FILE}, "
            "and commit that file."
        )
