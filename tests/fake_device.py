"""A device that computes on the CPU, and is as strict as a GPU about what it is given.

Its tensors refuse to meet CPU tensors or NumPy, as CUDA's do, and to be float64, as MPS's do.
Registering it changes torch for good, so only a process of its own may call `strict_device`.
"""

import contextlib
from unittest import mock

import torch
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from agriuq import hardware
from agriuq.inference import ensemble

NAME = "strict"
aten = torch.ops.aten
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_


class DeviceTensor(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("the device has no float64")
        with torch.inference_mode(values.is_inference()):
            tensor = Tensor._make_wrapper_subclass(
                cls,
                values.shape,
                values.stride(),
                values.storage_offset(),
                dtype=values.dtype,
                device=f"{NAME}:0",
            )
        tensor.on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})

    def tolist(self):
        return self.on_cpu.tolist()


def dispatch(operation, args, kwargs):
    """Run an operation on the CPU values, after the checks that a GPU would make."""
    given = [*args, *kwargs.values()]
    leaves = [x for item in given for x in (item if isinstance(item, list) else [item])]
    tensors = [x for x in leaves if isinstance(x, Tensor)]
    target = next((x.type for x in leaves if isinstance(x, torch.device)), None)
    if target != NAME and not any(isinstance(x, DeviceTensor) for x in tensors):
        return operation(*args, **kwargs)
    if operation.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
        # Only inference mode lets these come this far.
        with Strict():
            return operation.decompose(*args, **kwargs)
    require_one_device(operation, args, tensors)
    if torch.Tag.inplace_view in operation.tags:
        operation(args[0].on_cpu, *args[1:], **kwargs)
        return follow_shape(args[0])
    originals = {id(x.on_cpu if isinstance(x, DeviceTensor) else x): x for x in tensors}
    args = unwrap(args)
    kwargs = {key: unwrap(value) for key, value in kwargs.items()}
    if target:
        kwargs["device"] = torch.device("cpu")
    result = operation(*args, **kwargs)
    if target == "cpu":
        return result
    return tree_map_only(
        Tensor, lambda x: originals[id(x)] if id(x) in originals else DeviceTensor(x), result
    )


def unwrap(value):
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    return value.on_cpu if isinstance(value, DeviceTensor) else value


def follow_shape(tensor):
    """Give a tensor the shape that an operation such as `squeeze_` has given its values."""
    values = tensor.on_cpu
    with no_dispatch(), torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.Meta):
        return tensor.as_strided_(values.shape, values.stride(), values.storage_offset())


def require_one_device(operation, args, tensors):
    """CUDA takes scalars and indices from the CPU, and copies both ways, but nothing else."""
    if operation.overloadpacket in (aten.copy_, aten._to_copy):
        return
    if operation.overloadpacket in INDEXING:
        if not isinstance(args[0], DeviceTensor):
            raise RuntimeError(f"mixed devices in {operation}")
        tensors = [x for x in tensors if not any(x is index for index in args[1])]
    on_device = [isinstance(x, DeviceTensor) for x in tensors if x.ndim or x.device.type == NAME]
    writes_to_cpu = operation._schema.is_mutable and args[0] is tensors[0] and args[0].is_cpu
    if writes_to_cpu or (any(on_device) and not all(on_device)):
        raise RuntimeError(f"mixed devices in {operation}")


class Strict(TorchDispatchMode):
    """Catches what makes a tensor on the device from none, or from one on the CPU."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


class Module(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device):
        return torch.get_rng_state()

    def set_rng_state(self, state, device):
        torch.set_rng_state(state)


def empty_strided(size, stride, dtype=None, **_):
    return DeviceTensor(torch.empty_strided(size, stride, dtype=dtype))


def copy_from(source, target, non_blocking=False):
    target.on_cpu.copy_(source)
    return target


@contextlib.contextmanager
def strict_device():
    """Make the device the one that `auto` chooses."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, Module())
    # `torch.tensor(..., device=...)` goes past every mode, straight to these two.
    library = torch.library.Library("aten", "IMPL")
    library.impl("empty_strided", empty_strided, "PrivateUse1")
    library.impl("_copy_from", copy_from, "PrivateUse1")
    with (
        mock.patch.object(hardware, "_available_devices", lambda: [f"{NAME}:0", "cpu"]),
        mock.patch.dict(ensemble._PIXELS_PER_BATCH, {NAME: ensemble._PIXELS_PER_BATCH["cuda"]}),
        torch.autograd.set_multithreading_enabled(False),
        Strict(),
    ):
        yield torch.device(f"{NAME}:0")
