"""CUDA's rules about devices, enforced on CPU tensors that are marked as living on ``cuda:0``.

It finds code that mixes devices or reads a copy too early. It runs no kernel of a real GPU.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda:0")
_RealGenerator = torch.Generator
_MAY_MIX = {
    *("copy_", "_foreach_copy_", "__set__", "_has_compatible_shallow_copy_type", "is_set_to"),
    *("view_as", "expand_as", "reshape_as", "grad", "backward"),
}
_UNTOUCHED = {"device", "_parse_to", "__repr__", "untyped_storage", "__reduce_ex__"}
_WAITS = {"item", "tolist", "nonzero", "equal", "__bool__", "__int__", "__float__", "__index__"}


def on_cuda(tensor):
    with torch._C.DisableTorchFunction():
        lazy = torch.nn.parameter.is_lazy(tensor)
        return not lazy and hasattr(tensor.untyped_storage(), "fake_cuda")


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _mark(result, cuda=True):
    for tensor in _tensors(result) if cuda else []:
        tensor.untyped_storage().fake_cuda = True
    return result


def _is_cuda(device):
    return str(device).startswith("cuda")


class _Generator(_RealGenerator):
    def __new__(cls, device="cpu"):
        return _RealGenerator.__new__(cls)

    def __init__(self, device="cpu"):
        self.place = CUDA if _is_cuda(device) else torch.device("cpu")

    @property
    def device(self):
        return self.place


class _Rules(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.unfinished = {}  # the storages of copies to the host that nobody has waited for
        self.waits = 0

    def wait(self, *_):
        self.waits += 1
        self.unfinished.clear()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        for container in (kind for kind in types if not issubclass(kind, torch.Tensor)):
            with self:  # a TensorDict, whose own calls must be checked
                return container.__torch_function__(function, types, args, kwargs)
        if name in _UNTOUCHED:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cuda", "cpu"):
            return self._move(name, args[0], args[1:], kwargs)
        if name == "__deepcopy__":
            copy = _mark(args[0].detach().clone(), on_cuda(args[0]))
            is_parameter = isinstance(args[0], torch.nn.Parameter)
            return torch.nn.Parameter(copy, args[0].requires_grad) if is_parameter else copy
        inputs = _tensors([args, kwargs])
        self._check_reading(name, inputs)
        if (device := kwargs.get("device")) is None:
            cuda = self._result_on_cuda(name, args, inputs)
        elif cuda := _is_cuda(device):
            kwargs["device"] = "cpu"
        generator = kwargs.get("generator")
        if generator is not None and _is_cuda(generator.device) != cuda:
            raise RuntimeError(f"{name} got a generator of another device")
        result = function(*args, **kwargs)
        if name in ("as_tensor", "asarray") and not (inputs and on_cuda(inputs[0]) == cuda):
            result = result.clone() if cuda or inputs else result
        return _mark(result, cuda and name != "__set__")

    def _attribute(self, getter, tensor):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if name not in ("device", "is_cuda", "is_cpu", "grad") or not on_cuda(tensor):
            return value
        return {"device": CUDA, "is_cuda": True, "is_cpu": False, "grad": _mark(value)}[name]

    def _move(self, name, tensor, args, kwargs):
        copy, source = kwargs.pop("copy", False), on_cuda(tensor)
        if name != "to":
            device, dtype, later = name, None, False
        elif args and isinstance(args[0], torch.Tensor):
            device, dtype, later = "cuda" if on_cuda(args[0]) else "cpu", args[0].dtype, False
        else:
            device, dtype, later, _ = torch._C._nn._parse_to(*args, **kwargs)
        if str(device) == "meta":
            return tensor.to("meta")
        target = source if device is None else _is_cuda(device)
        moved = tensor.to(dtype or tensor.dtype, copy=copy or source != target)
        if source and not target:
            storage = moved.untyped_storage()
            self.unfinished.update({storage.data_ptr(): storage}) if later else self.wait()
        return _mark(moved, target)

    def _check_reading(self, name, inputs):
        if name in ("numpy", "__array__") and on_cuda(inputs[0]):
            raise TypeError("a CUDA tensor cannot become a NumPy array")
        if name in _WAITS and any(map(on_cuda, inputs)):
            self.wait()
        if (
            name in ("numpy", "tolist")
            and inputs[0].untyped_storage().data_ptr() in self.unfinished
        ):
            raise RuntimeError("a tensor was read before its copy from the GPU had finished")

    def _result_on_cuda(self, name, args, inputs):
        places = list(map(on_cuda, inputs))
        if not any(places) or name in _MAY_MIX:
            return any(places[:1])
        if name in ("__getitem__", "__setitem__", "index_put_"):
            indices = [index for index in _tensors(args[1]) if index.ndim]
            values = [value for value in _tensors(args[2:]) if value.ndim and indices]
            if (not places[0] and any(map(on_cuda, indices))) or any(
                on_cuda(value) != places[0] for value in values
            ):
                raise RuntimeError(f"{name} mixes devices")
            return places[0]
        # A scalar on the CPU may meet a CUDA tensor, unless it is joined to one or written to.
        strict = name in ("cat", "stack")
        stray = any(x.ndim or strict for x, cuda in zip(inputs, places, strict=True) if not cuda)
        if stray or (name.endswith("_") and not name.endswith("__") and not places[0]):
            raise RuntimeError(f"{name} mixes devices")
        return True


@contextmanager
def fake_cuda():
    rules = _Rules()

    def event(*_, **__):
        return SimpleNamespace(record=lambda *_: None, synchronize=rules.wait)

    answers = {
        **{"is_available": True, "is_initialized": True, "device_count": 1, "current_device": 0},
        **dict.fromkeys(["set_rng_state", "manual_seed_all", "_lazy_init"]),
        **{"is_bf16_supported": False, "is_current_stream_capturing": False},
        "get_rng_state": torch.zeros(8, dtype=torch.uint8),
        "mem_get_info": (2**30, 2**31),
        "stream": nullcontext(),
        "Stream": SimpleNamespace(record_event=event),
    }
    functions = {name: lambda *_, given=given, **__: given for name, given in answers.items()}
    with ExitStack() as stack:
        stack.enter_context(
            patch.multiple(torch.cuda, **functions, synchronize=rules.wait, Event=event)
        )
        stack.enter_context(patch.object(torch, "Generator", _Generator))
        stack.enter_context(rules)
        yield rules
