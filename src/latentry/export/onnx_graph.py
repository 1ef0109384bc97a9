"""Export one torch module as an ONNX graph for any batch size, and check it against torch in onnxruntime."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentry.environment import variables

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}  # read when onnxruntime starts: at its import or its first session

with variables(NO_TELEMETRY):
    import onnxruntime
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

OPSET = 18
TRACED_BATCH, CHECKED_BATCHES = 2, (1, 7)
WRONG = 1e-2  # of an output's range. Rounding stays far below it, and a graph that computes something else does not


@torch.no_grad()
def checked_graph(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], metadata: Mapping[str, str]
) -> tuple[bytes, float]:
    """Return the graph's bytes, and its largest difference from torch. `inputs` have max(CHECKED_BATCHES) rows."""
    # Running it first also fills the caches of constants, which must hold real tensors.
    expected = [values.numpy() for values in module.eval()(*inputs.values())]
    traced = tuple(one[:TRACED_BATCH].clone(memory_format=torch.contiguous_format) for one in inputs.values())
    with _quietly():
        # Given the module itself, torch.onnx would fall back on a fixed batch size.
        program = torch.export.export(module, traced, dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * len(traced))
        exported: Any = torch.onnx.export(
            program, input_names=list(inputs), output_names=outputs, opset_version=OPSET, verbose=False
        )
    for value in (*exported.model.graph.inputs, *exported.model.graph.outputs):
        exported.rename_axes({value.shape[0]: "batch"})
    ClearMetadataAndDocStringPass()(exported.model)  # each node has a traceback, with this machine's paths
    exported.model.metadata_props.update(metadata)
    graph = exported.model_proto.SerializeToString()
    return graph, _difference(graph, inputs, expected)


@variables(NO_TELEMETRY)
def _difference(graph: bytes, inputs: Mapping[str, Tensor], expected: list[np.ndarray]) -> float:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session, largest = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"]), 0.0
    for count in CHECKED_BATCHES:
        found = session.run(None, {name: values[:count].numpy() for name, values in inputs.items()})
        for theirs, ours in zip(found, expected, strict=True):
            difference = np.abs(theirs - ours[:count]).max() if theirs.shape == ours[:count].shape else np.inf
            if not difference <= WRONG * max(1, np.abs(ours).max()):
                raise ValueError(f"for a batch of {count}, the graph differs from torch by {difference:.2g}")
            largest = max(largest, float(difference))
    return largest


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter, which warns of its own workings, and prints a whole graph when it fails."""
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield
