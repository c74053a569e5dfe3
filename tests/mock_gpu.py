"""A stand-in for a GPU. Its tensors lie on the CPU, but say that they are on `cuda:0`, and keep CUDA's rules on mixing.

It finds a tensor on the wrong device. It knows nothing of kernels, rounding or speed.
"""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda:0")
_ANSWERS = {"device": GPU, "is_cuda": True, "is_cpu": False}
_FOLLOW_THE_FIRST = {
    *("__getitem__", "__setitem__", "copy_", "expand_as", "view_as", "reshape_as", "tensor_split"),
    *("tensor", "as_tensor", "new_tensor", "backward", "_has_compatible_shallow_copy_type"),
}


def _on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(*trees):
    found = []
    for each in trees:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, tuple | list):
            found += _tensors(*each)
    return found


class _Rules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and (attribute := getattr(function.__self__, "__name__", "")) in _ANSWERS:
            return _ANSWERS[attribute] if _on_gpu(args[0]) else function(*args)
        if name == "_parse_to" and args and isinstance(args[0], Tensor) and _on_gpu(args[0]):
            return function(GPU, args[0].dtype)
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        given = _tensors(*args, *kwargs.values())
        there = _on_gpu(args[0]) if name in _FOLLOW_THE_FIRST and isinstance(args[0], Tensor) else None
        if name in ("to", "cpu", "type_as"):
            return self._move(name, *args, **kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
            if name == "as_tensor" and not (isinstance(args[0], Tensor) and _on_gpu(args[0]) == there):
                return _placed(function(*args, **kwargs).clone(), there)
        elif fault := _fault(name, args, kwargs, given):
            raise RuntimeError(f"{name}: {fault}")
        return _placed(function(*args, **kwargs), any(map(_on_gpu, given)) if there is None else there)

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            there, dtype, layout = _on_gpu(args[0]), args[0].dtype, None
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*(["cpu"] if name == "cpu" else args), **kwargs)
            there = _on_gpu(tensor) if device is None else device.type == "cuda"
        layout = layout or torch.preserve_format
        return _placed(tensor.to(dtype, copy=copy or there != _on_gpu(tensor), memory_format=layout), there)


def _fault(name, args, kwargs, given):
    if not any(map(_on_gpu, given)):
        return None
    if name in ("numpy", "__array__"):
        return "a tensor must be copied to the CPU first"
    if kwargs.get("generator") is not None:
        return "the generator is the CPU's"
    if name in ("__getitem__", "__setitem__"):
        indices = [each for each in _tensors(args[1]) if each.ndim]
        if not _on_gpu(args[0]) and any(map(_on_gpu, indices)):
            return "the indices are on the GPU, and the tensor is not"
        given = _tensors(args[0], args[2:]) if indices else []
    elif name in _FOLLOW_THE_FIRST or name == "__set__":
        return None
    in_place = name in ("__iadd__", "__isub__", "__imul__") or (name.endswith("_") and not name.endswith("__"))
    scalars_mix = name not in ("stack", "cat") and not (in_place and not _on_gpu(given[0]))
    if len({_on_gpu(each) for each in given if each.ndim or _on_gpu(each) or not scalars_mix}) > 1:
        return "expected all tensors to be on the same device"


def _placed(result, on_gpu):
    for each in _tensors(result) if on_gpu else ():
        each.untyped_storage().on_gpu = True
    return result


@contextmanager
def mock_gpu():
    card, generator = SimpleNamespace(total_memory=2**33), torch.Generator()
    with (
        patch("torch.cuda.get_device_properties", lambda _: card),
        patch("torch.cuda.default_generators", [generator]),
        patch("torch.cuda.get_rng_state", lambda _=GPU: generator.get_state()),
        patch("torch.cuda.set_rng_state", lambda state, _=GPU: generator.set_state(state)),
        _Rules(),
    ):
        yield GPU
