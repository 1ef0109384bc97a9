"""Replay a step of small kernels on a CPU, as a CUDA graph does on a GPU.

Much of such a step is Python, autograd and views, which no second thread can share. A recording holds the kernels
alone, each bound to the memory that it reads and writes, so it gives the eager step's weights.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary, finalize

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from latentry.components.distributions import seeded
from latentry.data.batches import Batch
from latentry.training.plan import TrainingPlan, length, split

MOST_BYTES = 256 << 20  # that a step writes, which bounds the recording's memory
MOST_BYTES_A_KERNEL = 100_000  # on average. Larger kernels leave too little time between them to save

Kernel = Callable[[], object]
_COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.clone.default)
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class ReplayedStep:
    """A step that replays every full batch or none, so that it makes no difference where a run resumes."""

    def __init__(self, plan: TrainingPlan) -> None:
        self.plan = plan
        self.slots: Batch = {}
        self.kernels: list[Kernel] = []

    def __call__(self, batch: Batch) -> None:
        full = length(batch) == self.plan.batch_size
        if full and not self.slots:
            self.slots = {name: x.clone() for name, x in batch.items()}
            self.kernels = _record(self.plan, self.slots)
        if full and self.kernels:
            for name, slot in self.slots.items():
                slot.copy_(batch[name])
            for kernel in self.kernels:
                kernel()
        else:
            self.plan.step(batch)


def _record(plan: TrainingPlan, batch: Batch) -> list[Kernel]:
    """Record a step's kernels, leaving the plan as it was.

    There are none if it would gain nothing, or reads a tensor's values.
    """
    changed = [*plan.model.state_dict().values(), *plan.state().values(), *plan.scheduled.values()]
    changed += [plan.sums, plan.skipped]
    if sum(tensor.nbytes for tensor in changed) > MOST_BYTES:
        return []
    before = [tensor.clone() for tensor in changed]
    with seeded(0):
        plan.step(split(batch, 2)[0])  # what a component makes on first use is no part of a step
        try:
            with _Recorder() as recorder:
                plan.step(batch)
        except (AttributeError, TypeError):  # the recorder uses torch's private names, which a release can change
            return []
        finally:
            torch._foreach_copy_(changed, before)
    small = recorder.written <= min(MOST_BYTES, MOST_BYTES_A_KERNEL * len(recorder.kernels))
    return recorder.kernels if small and not recorder.reads_values else []


class _Recorder(TorchDispatchMode):
    """A recorder of kernels.

    Each storage that the step makes gets a buffer, which passes to another once it is freed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []
        self.written, self.reads_values = 0, False
        self.buffers: WeakKeyDictionary[UntypedStorage, UntypedStorage] = WeakKeyDictionary()
        self.free: defaultdict[int, list[UntypedStorage]] = defaultdict(list)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it takes a second of imports

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        self.reads_values |= not _READS_VALUES.isdisjoint(op.tags)
        if op.is_view or torch.Tag.inplace_view in op.tags or self.written > MOST_BYTES:
            return result
        given = _storages((args, kwargs))
        made = [storage for storage in _storages(result) if storage not in given]
        for storage in made:
            self._stand_in_for(storage)
        args, kwargs, outputs = tree_map_only(Tensor, self._bound, (args, kwargs or {}, tree_leaves(result)))
        if made:
            self.kernels.append(_writing(outputs, op, args, kwargs))
        elif op._schema.is_mutable:
            self.kernels.append(partial(op, *args, **kwargs))
        return result

    def _stand_in_for(self, storage: UntypedStorage) -> None:
        free = self.free[storage.nbytes()]
        self.buffers[storage] = buffer = free.pop() if free else UntypedStorage(storage.nbytes())
        finalize(storage, free.append, buffer)
        self.written += storage.nbytes()

    def _bound(self, x: Tensor) -> Tensor:
        """Return the same view, of the buffer if there is one, and free of autograd."""
        storage = self.buffers.get(x.untyped_storage(), x.untyped_storage())
        return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())


def _storages(values: Any) -> list[UntypedStorage]:
    return [x.untyped_storage() for x in tree_leaves(values) if isinstance(x, Tensor)]


def _writing(outputs: list[Any], op: Any, args: Any, kwargs: Any) -> Kernel:
    """Return a kernel that runs `op` and puts its results in `outputs`."""
    if op in _COPIES:
        return partial(outputs[0].copy_, args[0])
    variant, names = _out_variant(op)
    if variant and all(isinstance(output, Tensor) for output in outputs):
        return partial(variant, *args, **kwargs, **dict(zip(names, outputs, strict=True)))

    def copying() -> None:
        for output, result in zip(outputs, tree_leaves(op(*args, **kwargs)), strict=True):
            if isinstance(output, Tensor):
                output.copy_(result)

    return copying


@cache
def _out_variant(op: Any) -> tuple[Any, list[str]]:
    """Return the overload of `op` that also takes a tensor for each result, and those tensors' names."""
    inputs = [(argument.name, argument.type) for argument in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        variant = getattr(op.overloadpacket, name)
        outs = [argument.name for argument in variant._schema.arguments if argument.is_out]
        signature = [(argument.name, argument.type) for argument in variant._schema.arguments]
        if outs and signature == inputs + [(out, torch.TensorType.get()) for out in outs]:
            return variant, outs
    return None, []
