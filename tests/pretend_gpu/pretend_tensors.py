"""Tensors that say they are on a CUDA device, and compute on the CPU.

PyTorch's composite operators take their CUDA branches for them. What a GPU refuses is refused: `.numpy()`, mixed
devices, CPU generators, and mixed types in a product or a GroupNorm.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
TRANSFERS = {aten._to_copy.default, aten.copy_.default}
TAKE_HOST_INDICES = {aten.index.Tensor, aten.index_put_.default}
PRODUCTS = {aten.convolution.default, aten.convolution_backward.default, aten.mm.default, aten.addmm.default}

tapes = []  # While a graph is captured, the steps that replay it.
limits = {"bytes": float("inf")}  # A larger result is out of memory.


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = (held.shape, held.stride(), held.storage_offset())
        wrapper = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=CUDA)
        wrapper.held = held
        return wrapper

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert a cuda tensor to numpy")

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def unwrapped(tree):
    return tree_map_only(OnDevice, lambda tensor: tensor.held, tree)


def widened(function, *args, **kwargs):
    """Tensor cores add in float32."""
    (dtype,) = {tensor.dtype for tensor in tensors_in((args, kwargs))}
    wide = torch.promote_types(dtype, torch.float32)
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(wide), (args, kwargs))
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype), function(*args, **kwargs))


def recorded(compute, *, repeat=True):
    """The result of `compute`, which any graph under capture writes anew at each replay."""
    result = compute()
    if tapes and repeat:
        tapes[-1].append(lambda: torch._foreach_copy_(tensors_in(result), tensors_in(compute())))
    return result


def check_devices(func, args, kwargs):
    if func in TRANSFERS or (func in TAKE_HOST_INDICES and isinstance(args[0], OnDevice)):
        return
    tensors = tensors_in((args, kwargs))
    on_host = [tensor for tensor in tensors if not isinstance(tensor, OnDevice)]
    written = func._schema.is_mutable and any(tensor is args[0] for tensor in on_host)
    if len(on_host) < len(tensors) and (written or any(tensor.dim() for tensor in on_host)):
        raise RuntimeError(f"Expected all tensors to be on the same device in {func}")
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")


def dispatch(func, args, kwargs):
    has_device_inputs = any(isinstance(tensor, OnDevice) for tensor in tensors_in((args, kwargs)))
    asked = kwargs.get("device")
    if not has_device_inputs and (asked is None or asked.type != "cuda"):
        return func(*args, **kwargs)
    check_devices(func, args, kwargs)
    to_host = not isinstance(args[0], OnDevice) if func is aten.copy_.default else asked and asked.type != "cuda"
    assert not (tapes and (to_host or func is aten._local_scalar_dense.default)), "a graph cannot wait for the device"
    plain, options = unwrapped((args, kwargs | ({"device": torch.device("cpu")} if asked else {})))

    def compute():
        if func in PRODUCTS or func in (aten.native_group_norm.default, aten.native_group_norm_backward.default):
            return widened(func, *plain, **options)
        return func(*plain, **options)

    out = recorded(compute, repeat=not func.is_view)
    if not (to_host or func.is_view) and sum(tensor.nbytes for tensor in tensors_in(out)) > limits["bytes"]:
        raise torch.OutOfMemoryError(f"CUDA out of memory in {func}")
    if func is aten.copy_.default:
        return args[0]
    if to_host:
        return out
    out = tree_map_only(torch.Tensor, OnDevice, out)
    return return_and_correct_aliasing(func, args, kwargs, out) if has_device_inputs and func not in TRANSFERS else out


class Mode(TorchDispatchMode):
    """Catches the operations that make a device tensor out of none."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})
