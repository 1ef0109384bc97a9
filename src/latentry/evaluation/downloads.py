"""Download the networks that a run will need before it does any work, so that it cannot stop for one halfway."""

from collections.abc import Callable, Iterable

from latentry.components.dinov2 import DINOV2
from latentry.components.hub import HubNetwork
from latentry.components.networks.autoencoder_files import cached_autoencoder
from latentry.config.components import SelectedComponent, find, losses, metrics, rule_metric
from latentry.config.resolve import resolve_rule
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.errors import UserError
from latentry.evaluation.pretrained import located, read_reference


def download_for_pipeline(params: Params) -> None:
    _download(_for_pipeline, params)
    for name in params.evaluate.references:
        if not cached_autoencoder(located(name)):  # one that is in the cache has been read before
            read_reference(name)


def download_for_training(params: Params) -> None:
    _download(lambda given: _of(filter(None, [*_new_network(given), *losses(given), rule_metric(given)])), params)


def download_for_evaluation(params: Params) -> None:
    _download(lambda given: _of(metrics(given)), params)


def _of(chosen: Iterable[SelectedComponent]) -> list[HubNetwork]:
    return [network for one in chosen for network in one.cls.downloads]


def _new_network(params: Params) -> list[SelectedComponent]:
    """Return the model's network, unless a parent brings all its weights."""
    return [] if params.train.init_from else [SelectedComponent.of("network", params.model.network, {})]


def _for_pipeline(params: Params) -> list[HubNetwork]:
    networks = _of([*_new_network(params), *losses(params), *metrics(params)])
    for name in searched(params):
        if name.startswith("objective.losses."):
            networks += find("loss", name.removeprefix("objective.losses.")).downloads
    return [*networks, DINOV2] if params.generate.kid else networks


def _without_losses(params: Params) -> Params:
    """Return the params that `objective.losses: {}` would give, where the selection rule follows the objective."""
    automatic = params.replace({"selection.rule": "auto"})
    given = automatic if resolve_rule(automatic).selection.rule == params.selection.rule else params
    return resolve_rule(given.model_copy(update={"objective": given.objective.model_copy(update={"losses": {}})}))


def _download(needed: Callable[[Params], list[HubNetwork]], params: Params) -> None:
    missing = [network for network in dict.fromkeys(needed(params)) if network.folder() is None]
    if missing and not set(missing) & set(needed(_without_losses(params))):
        missing = [network._replace(without="set `objective.losses: {}`") for network in missing]
    for number, network in enumerate(missing):
        try:
            network.load()
        except UserError as error:
            others = (other for other in missing[number + 1 :] if other.without != network.without)
            later = "".join(f"\nNor is {other.name} here. To do without it, {other.without}." for other in others)
            raise UserError(f"{error}{later}") from None
