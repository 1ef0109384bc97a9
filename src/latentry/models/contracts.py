"""Try a model that has a user's components on two images, so that a mistake is named before any training."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, constraints

from latentry.components.distributions import seeded, unvalidated
from latentry.config.components import SelectedComponent
from latentry.config.imports import reported
from latentry.errors import UserError
from latentry.models.saving import ramps
from latentry.models.vae import VAE

PRIOR_INPUTS = ("network", "posterior", "device")


@torch.no_grad()
def check_contracts(vae: VAE, chosen: Mapping[str, SelectedComponent]) -> None:
    """Refuse components that break their contracts, and settle the facts that they left undeclared."""
    network, posterior, prior, likelihood = (
        chosen[kind].label for kind in ("network", "posterior", "prior", "likelihood")
    )
    x, module, positions = ramps(vae), vae.posterior_module, vae.network.positions_for(vae.shape)
    labels = torch.zeros(len(x), dtype=torch.long, device=x.device)
    vae.eval()
    with seeded(0), unvalidated():
        with reported(network):
            encoded = vae.encoded(x, labels)
        if not vae.network.own_posterior:
            if not isinstance(encoded, Tensor):
                raise UserError(
                    f"The encoder of {network} must give one tensor of `encoder_outputs` values, not a "
                    f"{type(encoded).__name__}. Join means and log variances with torch.cat([mean, log_variance], 1)."
                )
            hint = " For latents on a map, declare `spatial = True`." if encoded.dim() == 4 and not positions else ""
            _require_shape(
                f"The encoder of {network}", encoded.shape, (len(x), module.encoder_outputs, *positions), hint
            )
        with reported(posterior):
            q = module.distribution(encoded)
            hint = " Declare `parameters_per_latent` if it is not 2."
            _require_shape(posterior, q.batch_shape + q.event_shape, (len(x), *vae.latent_shape), hint)
            if not q.plain.has_rsample:
                raise UserError(f"{posterior} must give a distribution that has rsample.")
            z = q.rsample()
            q.log_prob(z)
            if module.bounded_support is None:
                module.bounded_support = _support(q.plain) is not constraints.real
        if odd := set(vae.prior_module.inputs()) - set(PRIOR_INPUTS):
            raise UserError(f"The forward of {prior} asks for {min(odd)}. It can ask for {', '.join(PRIOR_INPUTS)}.")
        with reported(prior):
            if not isinstance(p := vae.prior_as_given(), Distribution):
                raise UserError(f"{prior} must give a torch distribution, not a {type(p).__name__}.")
            _require_shape(prior, p.batch_shape + p.event_shape, vae.latent_shape, " Build it from `latent_shape`.")
            (p := vae.prior()).sample()
            covers = module.bounded_support or not module.real or _support(p) is constraints.real
            inside = _support(p) is None or (covers and p.support.check(z).all())  # type: ignore[union-attr]
            if not (inside and p.log_prob(z).isfinite().all()):
                raise UserError(f"{prior} gives no density to latents of {posterior}. Give them the same support.")
        with reported(f"{network}, whose `decoder_inputs` include the class," if vae.classes else network):
            output = vae.output(z, labels)
        expected = (len(x), vae.shape[0] * vae.likelihood.parameters_per_value, *vae.shape[1:])
        _require_shape(f"The decoder of {network}", output.shape, expected, " Build it from `output_shape`.")
        if ":" in chosen["likelihood"].name and not vae.likelihood.sequential:
            with reported(likelihood):
                _check_likelihood(vae, output, likelihood)
    vae.train()


def _check_likelihood(vae: VAE, output: Tensor, label: str) -> None:
    p, x = vae.likelihood.distribution(output), ramps(vae)
    _require_shape(label, p.batch_shape + p.event_shape, x.shape, " Declare `parameters_per_value` if it is not 1.")
    _require_shape(f"The mean of {label}", p.mean.shape, x.shape, "")
    support = _support(p)
    if not p.log_prob(x).isfinite().all() or (support and not p.support.check(x).all()):  # type: ignore[union-attr]
        raise UserError(
            f"{label} gives no probability to some {vae.pixels} pixels, which run from 0 to 1. Change data.pixels."
        )
    if isinstance(p, Independent) and not p.base_dist.event_shape:
        levels = torch.linspace(0, 1, 256 if vae.pixels == "levels" else 2)
        total = torch.stack(
            [p.base_dist.log_prob(torch.full_like(x, level)).flatten()[:64] for level in levels.tolist()]
        )
        mass = bool((total.logsumexp(0).abs() < 1e-3).all())
        if vae.likelihood.measure == "mass" and not mass:
            raise UserError(f"{label} declares a mass, but its probabilities over the levels do not sum to 1.")
    elif not (mass := bool(support and support.is_discrete)) and vae.likelihood.measure is None:
        raise UserError(
            f'{label} must declare `measure = "mass"` or `"density"`, so that its nats are compared rightly.'
        )
    vae.likelihood.measure = vae.likelihood.measure or ("mass" if mass else "density")


def _support(distribution: Distribution) -> constraints.Constraint | None:
    """Return the support of one value, if the distribution states it."""
    try:
        support = distribution.support
    except (NotImplementedError, AssertionError):
        return None
    while hasattr(support, "base_constraint"):
        support = support.base_constraint  # type: ignore[union-attr]
    return support


def _require_shape(what: str, found: tuple[int, ...], expected: tuple[int, ...], hint: str) -> None:
    if tuple(found) != tuple(expected):
        raise UserError(f"{what} gives shape {tuple(found)}, where {tuple(expected)} is needed.{hint}")
