"""A stand-in for a GPU on a machine that has none. It computes on the CPU, and refuses what CUDA would.

That is: an operation on tensors of two devices, a generator of the wrong device, and NumPy's view of a device's tensor.
It refuses a batched outer product too, which torch gives to Triton, so that it fails on a box without a C compiler.
Within `never_waiting`, it also refuses whatever makes the host wait, which a CUDA graph cannot hold.
"""

from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from latentry.training import devices, loop, plan, replay

DEVICE, CPU, aten = torch.device("meta"), torch.device("cpu"), torch.ops.aten
COPIES = (aten.copy_, aten._to_copy)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)  # which take indices from the host
READING = (aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount, aten._unique2)
_waiting_refused = []
_generators = {}  # their devices, by address: an operation is handed a new Python object


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False  # which libraries take to mean that there are no values

    def __new__(cls, held):
        layout = (held.shape, held.stride(), held.storage_offset())
        self = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})

    def __repr__(self):
        return f"Remote({self.held})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        as_tensor = [torch.as_tensor(part) if isinstance(part, list) or _is_array(part) else part for part in parts]
        return super().__getitem__(tuple(as_tensor))

    def new_tensor(self, data, dtype=None):
        return torch.tensor(data, dtype=dtype or self.dtype, device=DEVICE)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("Cannot convert a device's tensor to NumPy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()


def _is_array(value):
    return type(value).__name__ == "ndarray"


class Generator(torch.Generator):
    def __new__(cls, device=CPU):
        return super().__new__(cls)

    def __init__(self, device=CPU):
        _generators[self._cdata] = torch.device(device)

    @property
    def device(self):
        return _generators[self._cdata]


class _Mode(TorchDispatchMode):
    """For the operations that make a tensor there."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _run(op, args, kwargs):
    leaves = tree_leaves((args, kwargs))
    remote = {id(x.held): x for x in leaves if isinstance(x, Remote)}
    there = kwargs["device"] == DEVICE if kwargs.get("device") else bool(remote)
    generator = kwargs.get("generator")
    if generator and _generators.get(generator._cdata, CPU) != (DEVICE if there else CPU):
        raise RuntimeError(f"{op} got a generator of another device.")
    if not (remote or there):
        return op(*args, **kwargs)
    if not op.overloadpacket.__name__.endswith("_like"):  # which read only a shape
        _check(op, args, leaves, there)
    if torch.Tag.nondeterministic_seeded in op.tags:
        torch.rand(1)  # one seed gives a GPU other numbers than a CPU
    held_args, held_kwargs = tree_map_only(Remote, lambda x: x.held, (args, kwargs))
    result = op(*held_args, **held_kwargs | ({"device": CPU} if kwargs.get("device") else {}))
    if not there or (op.overloadpacket is aten.copy_ and not isinstance(args[0], Remote)):
        return result
    if torch.Tag.inplace_view in op.tags:
        return return_and_correct_aliasing(op, args, kwargs, Remote(result))
    return tree_map_only(torch.Tensor, lambda x: remote[id(x)] if id(x) in remote else Remote(x), result)


def _check(op, args, leaves, there):
    """As on CUDA, a single number on the host may join any operation that does not write to it."""
    name, local = op.overloadpacket, [x for x in leaves if isinstance(x, torch.Tensor) and not isinstance(x, Remote)]
    written = op._schema.is_mutable and any(x is args[0] for x in local)
    may_mix = name in COPIES or (name in INDEXING and isinstance(args[0], Remote))
    if (written or any(x.dim() for x in local)) and not may_mix:
        raise RuntimeError(f"{op} got tensors of two devices.")
    if name is aten.bmm and args[0].shape[2] == 1:
        raise RuntimeError(f"{op} of an outer product needs a C compiler.")
    masked = name in INDEXING and any(index is not None and index.dtype == torch.bool for index in args[1])
    if _waiting_refused and (name in READING or masked or (may_mix and (local or not there))):
        raise RuntimeError(f"{op} waits for the device.")


@contextmanager
def never_waiting():
    _waiting_refused.append(True)
    try:
        yield
    finally:
        _waiting_refused.pop()


def replay_as_a_graph(run, patch):
    """Have a loop on the CPU take its steps through GraphedStep, and return the list of its captures.

    As in a CUDA graph, a capture keeps the kernels and their memory, changes nothing, and forgets all Python.
    """
    graphs, stream = [], SimpleNamespace(wait_stream=id)

    @contextmanager
    def capture(graph, stream):
        own = run.plan
        changed = [*own.model.state_dict().values(), *own.state().values(), *own.scheduled.values()]
        before = [(tensor, tensor.clone()) for tensor in (*changed, own.sums, own.skipped)]
        with torch.random.fork_rng([]), replay._Recorder() as recorder:
            yield
        assert not recorder.reads_values
        for tensor, values in before:
            tensor.copy_(values)
        graph.replay = lambda: [kernel() for kernel in recorder.kernels]
        graphs.append(graph)

    patch.setattr(replay, "MOST_BYTES", float("inf"))
    patch.setattr(torch.cuda, "CUDAGraph", SimpleNamespace)
    patch.setattr(torch.cuda, "graph", capture)
    patch.setattr(torch.cuda, "stream", nullcontext)
    for name in ("Stream", "current_stream"):
        patch.setattr(torch.cuda, name, lambda: stream)
    run.step = loop.GraphedStep(run.plan)
    return graphs


def _from_values(make, data, *args, device=None, **options):
    """torch would drop the values of what it makes on the meta device."""
    made = make(data, *args, **options)
    return made.to(device) if device else made


@contextmanager
def second_device():
    """Within the block, `train.device: cuda` gives DEVICE."""
    real_pick, real_autocast = devices.pick_device, torch.autocast

    def pick_device(wanted):
        return DEVICE if wanted == "cuda" else real_pick(wanted)

    with pytest.MonkeyPatch.context() as patch, _Mode():
        for module in (plan.__name__, "latentry.project.device", "latentry.training.precompute"):
            patch.setattr(f"{module}.pick_device", pick_device)
        patch.setitem(loop.BLOCK_VALUES, DEVICE.type, loop.BLOCK_VALUES["cuda"])
        patch.setattr(torch.mps, "recommended_max_memory", lambda: 8 << 30)
        patch.setattr(torch, "autocast", lambda _, *args, **options: real_autocast("cpu", *args, **options))
        patch.setattr(torch.nn.utils.clip_grad, "_device_has_foreach_support", lambda _: True)
        patch.setattr(torch, "Generator", Generator)
        for name in ("tensor", "as_tensor"):
            patch.setattr(torch, name, partial(_from_values, getattr(torch, name)))
        yield DEVICE
