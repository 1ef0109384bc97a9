"""When the loss is not finite, name the param that is the likely cause in this run."""

from latentry.config.components import named
from latentry.config.schema import Params

# Training is known to be stable up to these.
SAFE_LEARNING_RATE, SAFE_BETA, SAFE_LOSS_WEIGHT, SAFE_TEMPERATURE = 0.02, 1e3, 1e3, 0.01


def advice(params: Params) -> str:
    train, objective = params.train, params.objective
    weights = {f"objective.losses.{name}": weight for name, weight in objective.losses.items()}
    weights |= {"objective.commitment": objective.commitment}
    excess = {
        f"Lower train.learning_rate from {train.learning_rate:g}.": train.learning_rate / SAFE_LEARNING_RATE,
        # Each step multiplies the weights by 1 - learning rate * weight decay.
        f"Lower train.weight_decay from {train.weight_decay:g}.": SAFE_LEARNING_RATE * train.weight_decay,
        f"Lower objective.beta from {objective.beta:g}.": objective.beta / SAFE_BETA,
        f"Lower objective.free_bits from {objective.free_bits:g}.": objective.free_bits / SAFE_BETA,
        f"Raise objective.temperature from {objective.temperature:g}.": SAFE_TEMPERATURE / objective.temperature,
        **{f"Lower {name} from {weight:g}.": weight / SAFE_LOSS_WEIGHT for name, weight in weights.items()},
    }
    if excess[worst := max(excess, key=excess.__getitem__)] > 1:
        return worst
    if own := [name for kind, name in named(params) if kind != "metric"]:
        return f"No param is extreme, so look in {', '.join(own)} for a logarithm or a division that can meet 0."
    if not objective.beta:
        return "Raise objective.beta above 0: without the KL term, nothing bounds the latents."
    if not train.clip_norm:
        return "Set train.clip_norm to 100."
    return f"Lower train.learning_rate from {train.learning_rate:g}."
