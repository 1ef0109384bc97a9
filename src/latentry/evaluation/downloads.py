"""Download the networks that a run will need before it does any work, so that it cannot stop for one halfway."""

from collections.abc import Iterable, Iterator

from latentry.components.dinov2 import DINOV2
from latentry.components.features import RESNET
from latentry.components.hub import HubNetwork
from latentry.components.networks.autoencoder_files import cached_autoencoder, is_hub_name, read_autoencoder
from latentry.config.components import SelectedComponent, find, losses, metrics, rule_metric
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.errors import UserError
from latentry.evaluation.pretrained import located


def download_for_pipeline(params: Params) -> None:
    _download([*_of([*losses(params), *metrics(params)]), *_of_search(params), *_of_samples(params)])
    for name in params.evaluate.references:
        _read_reference(located(name))


def download_for_training(params: Params) -> None:
    _download(_of(filter(None, [*losses(params), rule_metric(params)])))


def download_for_evaluation(params: Params) -> None:
    _download(_of(metrics(params)))


def _of(chosen: Iterable[SelectedComponent]) -> Iterator[HubNetwork]:
    return (network for one in chosen for network in one.cls.downloads)


def _of_search(params: Params) -> Iterator[HubNetwork]:
    for name in searched(params) if params.tune.trials else ():
        if name.startswith("objective.losses.") or name == "objective.perceptual":
            yield from find("loss", name.removeprefix("objective.").removeprefix("losses.")).downloads


def _of_samples(params: Params) -> list[HubNetwork]:
    return [RESNET] * params.generate.frechet + [DINOV2] * params.generate.kid


def _read_reference(name: str) -> None:
    """One that is in the cache has been read before."""
    try:
        if not cached_autoencoder(name):
            read_autoencoder(name, "evaluate.references")
    except UserError as error:
        need = "It is not in the cache, so it needs a network. " * is_hub_name(name)
        raise UserError(f"{error}\n{need}To do without it, take it out of evaluate.references.") from None


def _download(networks: Iterable[HubNetwork]) -> None:
    missing = [network for network in dict.fromkeys(networks) if network.folder() is None]
    for number, network in enumerate(missing):
        try:
            network.load()
        except UserError as error:
            later = (
                f"\nNor is {other.name} here. To do without it, {other.without}." for other in missing[number + 1 :]
            )
            raise UserError(f"{error}{''.join(later)}") from None
