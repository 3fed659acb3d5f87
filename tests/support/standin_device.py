"""A pytest plugin that stands in for two GPUs: `pytest -p standin_device -m cuda`.

Its tensors hold real values on the CPU, but torch and hucc take them for another device's. Like
CUDA, it refuses to mix devices and reports each time that the host would have to wait. It also
refuses a thread that has not chosen its GPU, and what torch 2.11 refuses during a capture. It says
nothing of races between streams, cuDNN's kernels, autocast or NCCL. It cannot be unregistered, so
it needs a process of its own.
"""

import contextlib
import operator
import threading
import types

import torch
from torch.optim import adam
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from hucc.core import devices

NAME, CPU, aten = "standin", torch.device("cpu"), torch.ops.aten
# Their results are Python values, or have a shape that depends on the values.
READ_ON_HOST = {
    aten._local_scalar_dense,
    aten.item,
    aten.is_nonzero,
    aten.equal,
    aten.nonzero,
    aten.masked_select,
    aten._unique2,
    aten.bincount,
}
CAPTURE = threading.Lock()  # held during one, by whichever thread
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


def leaves(value):
    """With `mapped`, this does for an operation's arguments what torch's pytree does slowly."""
    if isinstance(value, dict):
        return leaves([*value.values()])
    if isinstance(value, (list, tuple)):
        return [leaf for each in value for leaf in leaves(each)]
    return (value,)


def mapped(function, value):
    if isinstance(value, dict):
        return {key: mapped(function, each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)([mapped(function, each) for each in value])
    return function(value)


class Gpus(threading.local):
    """What hucc and torch use of torch.cuda. Each thread has its own `current` GPU."""

    current = capturing = None
    refuses_waits = False

    def is_available(self):
        return True

    def is_initialized(self):
        return True

    def _is_in_bad_fork(self):
        return False

    def device_count(self):
        return 2

    def current_device(self):
        return self.current or 0

    def manual_seed_all(self, seed):
        """Its random numbers are the CPU's."""

    def set_device(self, device):
        self.current = torch.device(device).index or 0

    @contextlib.contextmanager
    def device(self, device):
        outer = self.current
        self.set_device(device)
        try:
            yield
        finally:
            self.current = outer

    def get_device_properties(self, device):
        return types.SimpleNamespace(uuid=f"standin-{device.index}")

    def set_sync_debug_mode(self, mode):
        self.refuses_waits = mode == "error"

    def wait(self, cause):
        if self.refuses_waits:
            raise RuntimeError(f"called a synchronizing operation: {cause}")

    def require_chosen(self):
        if self.current is None:
            name = threading.current_thread().name
            raise RuntimeError(f"the thread {name} would open a context on GPU 0")

    def Stream(self, device):
        return Stream()

    current_stream = default_stream = Stream

    @contextlib.contextmanager
    def stream(self, stream):
        self.require_chosen()  # on leaving, torch returns to a stream of the thread's current GPU
        yield

    def CUDAGraph(self):
        return Graph()

    @contextlib.contextmanager
    def graph(self, graph, capture_error_mode):
        """As in CUDA, a capture allows no wait, and changes neither memory nor the generator."""
        self.capturing, self.refuses_waits, refused = graph, True, self.refuses_waits
        try:
            with CAPTURE, torch.random.fork_rng([]):
                yield
        finally:
            self.capturing, self.refuses_waits = None, refused
            for storage, before in graph.before.values():
                storage.copy_(before)


class Graph:
    """Repeats the captured operations on the same memory."""

    def __init__(self):
        self.calls, self.before = [], {}

    def remember(self, arguments):
        for tensor in leaves(arguments):
            if (
                isinstance(tensor, torch.Tensor)
                and (key := tensor.untyped_storage().data_ptr()) not in self.before
            ):
                self.before[key] = tensor.untyped_storage(), tensor.untyped_storage().clone()

    @torch.inference_mode()
    def replay(self):
        for operation, arguments, keywords, results in self.calls:
            again = leaves(operation(*arguments, **keywords))
            for old, new in zip(leaves(results), again, strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def on_host(operation, arguments, keywords):
    if not (graph := GPUS.capturing):
        if CAPTURE.locked() and torch.Tag.nondeterministic_seeded in operation.tags:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
        return operation(*arguments, **keywords)
    graph.remember((arguments, keywords))
    results = operation(*arguments, **keywords)
    graph.calls.append((operation, arguments, keywords, results))
    return results


class Stream:
    """It serves as an event too. All work is done at once, so there is nothing to order."""

    def synchronize(self):
        GPUS.wait("synchronize")

    def record_event(self):
        return self

    def wait_stream(self, other):
        pass


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, device):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=torch.device(NAME, device.index or 0),
        )
        tensor.on_host = values
        return tensor

    def __repr__(self):
        return f"OnDevice({self.on_host}, {self.device})"

    def __deepcopy__(self, memo):
        copy = OnDevice(self.on_host.clone(), self.device).requires_grad_(self.requires_grad)
        vars(copy).update(vars(self) | {"on_host": copy.on_host})
        return memo.setdefault(id(self), copy)

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("cannot convert a device's tensor to NumPy")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def record_stream(self, stream):
        pass

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return dispatch(operation, arguments, dict(keywords or {}))


def dispatch(operation, arguments, keywords):
    if operation is aten.set_.source_Storage:  # only `lstm_cell` does this, and drops the result
        return arguments[0]
    inputs = [x for x in leaves((arguments, keywords)) if isinstance(x, torch.Tensor)]
    own = [tensor for tensor in inputs if isinstance(tensor, OnDevice)]
    device = keywords.get("device") or own[0].device
    check(operation, arguments, keywords, inputs, device)

    def to_host(value):
        if isinstance(value, torch.device):
            return CPU
        return value.on_host if isinstance(value, OnDevice) else value

    results = on_host(operation, *mapped(to_host, (arguments, keywords)))
    changed_in_place = {id(to_host(tensor)): tensor for tensor in inputs}

    def to_device(result):
        if not isinstance(result, torch.Tensor):
            return result
        if id(result) in changed_in_place:
            return changed_in_place[id(result)]
        # A view of an ordinary tensor is an ordinary tensor, even in inference mode.
        keeps_autograd = operation.is_view and not arguments[0].is_inference()
        with torch.inference_mode(False) if keeps_autograd else contextlib.nullcontext():
            return OnDevice(result, device)

    return results if device == CPU else mapped(to_device, results)


def check(operation, arguments, keywords, inputs, device):
    """Applies CUDA's rules on mixing devices, and on what makes the host wait."""
    family = operation.overloadpacket
    places = {tensor.device for tensor in inputs if tensor.dim() or tensor.device != CPU}
    if family in (aten.copy_, aten._to_copy):
        non_blocking = keywords.get("non_blocking") or any(x is True for x in arguments[2:])
        ends = {device, *(tensor.device for tensor in inputs)}
        if CPU in ends and len(ends) > 1 and not non_blocking:
            GPUS.wait(f"{operation} between the host and the device")
    elif family in INDEXING and isinstance(arguments[0], OnDevice):
        indices = [index for index in arguments[1] if index is not None]
        if CPU in places or any(index.dtype == torch.bool for index in indices):
            GPUS.wait(f"{operation} with a mask, or with indices on the host")
    elif len(places) > 1:
        raise RuntimeError(f"{operation} got tensors on {sorted(map(str, places))}")
    if family in READ_ON_HOST or operation is aten.repeat_interleave.Tensor:
        GPUS.wait(operation)


def factory(operation):
    def create(*arguments, device, **keywords):
        return OnDevice(on_host(operation, arguments, keywords | {"device": CPU}), device)

    return create


def lstm_cell(from_input, from_hidden, cell, input_bias, hidden_bias):
    """torch asks every accelerator for this fused kernel. cuDNN first looks at its weights so."""
    storage = operator.methodcaller("untyped_storage")(input_bias)  # unwatched, as C++ is
    input_bias.new_empty(0).set_(storage)
    enter, keep, new, show = (from_input + from_hidden + input_bias + hidden_bias).chunk(4, 1)
    cell = keep.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell, cell


def copy_from(source, target, non_blocking=False):
    """torch.tensor and new_tensor copy their values with this, not through the tensor's class."""
    return dispatch(aten.copy_.default, (target, source, non_blocking), {})


def require_capturable(optimizer):
    """torch checks this at each step of most optimisers, but only on CUDA."""
    if GPUS.capturing and not all(group["capturable"] for group in optimizer.param_groups):
        raise RuntimeError("Attempting CUDA graph capture, but param_groups' capturable is False.")


def pin_memory(tensor):
    GPUS.require_chosen()
    return tensor.clone()


GPUS = Gpus()
_setup_privateuseone_for_python_backend(NAME, GPUS)
KERNELS = torch.library.Library("aten", "IMPL")
RANGES = aten.arange.default, aten.arange.start, aten.arange.start_step
for made in (aten.empty.memory_format, aten.empty_strided.default, *RANGES):
    KERNELS.impl(made, factory(made), "PrivateUse1")
for key in ("AutogradPrivateUse1", "PrivateUse1"):
    KERNELS.impl("_thnn_fused_lstm_cell", lstm_cell, key)
KERNELS.impl("_copy_from", copy_from, "PrivateUse1")
torch.Tensor.pin_memory = pin_memory
torch.__future__.set_overwrite_module_params_on_conversion(True)
torch.autograd.set_multithreading_enabled(False)  # so that a backward pass's waits count too
adam._device_dtype_check_for_fused = lambda *arguments, **keywords: None
for check_name in ("_cuda_graph_capture_health_check", "_accelerator_graph_capture_health_check"):
    setattr(torch.optim.Optimizer, check_name, require_capturable)
devices.GPU_TYPE = NAME
