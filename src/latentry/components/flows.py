"""Masked autoregressive transforms from zuko, for the flow prior and the inverse autoregressive flow."""

from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from latentry.components.base import zeroed
from latentry.components.distributions import unvalidated

FlowSize = Annotated[int, Field(ge=2, le=512)]
FlowSteps = Annotated[int, Field(ge=1, le=32)]


def transforms(size: int, context: int, steps: int, width: int) -> nn.Module:
    """Build transforms that start as the identity. Each takes one pass forwards, and one for every unit backwards."""
    with unvalidated():  # importing zuko would turn torch's checks off for the whole program
        import zuko

    flow = zuko.flows.MAF(size, context, steps, hidden_features=(width, width), activation=nn.SiLU).transform
    for step in flow.transforms:
        zeroed(step.hyper[-1])
        step.hyper.register_forward_hook(_widen)
    return flow


def _widen(_module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
    """Cast a layer's output to float32, since in bfloat16 a scale and its logarithm would not agree."""
    return output.float()
