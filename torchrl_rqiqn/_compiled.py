"""Compiles a function from a record of its tensor operations.

``torch.compile`` reads the function's Python instead. Through TensorDict that takes three times as
long, and each call then checks so many assumptions that a small network gains little.
"""

import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

TensorFunction = Callable[..., Sequence[Tensor]]

_NARROW = 16
_aten = torch.ops.aten


def _options_for(device: torch.device) -> dict[str, Any]:
    """The compiler's options."""
    # Generated code then draws from torch's own random stream, so checkpoints can restore it.
    options = {"fallback_random": True, "size_asserts": False}
    # The patterns would undo _addmm.
    return options | (
        {"cpp_wrapper": True, "pattern_matcher": False} if device.type == "cpu" else {}
    )


def has_compiler() -> bool:
    """Whether there is a C++ compiler, and Python's headers for it. If not, it says so."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) is None:
        missing = f"C++ compiler ({compiler})"
    elif not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing = "Python.h (python3-dev)"
    else:
        return True
    print(f"There is no {missing}, so nothing is compiled.", file=sys.stderr)
    return False


class Compiled:
    """``function``, from tensors to tensors, compiled once for each set of input shapes.

    Its Python runs only while it is recorded. So whatever else changes between calls must be a
    tensor that changes in place, and it may not branch on a tensor's value. With no compiler on the
    machine, it says so and runs eagerly.

    Args:
        state: the tensors, other than its inputs, that ``function`` changes.
    """

    def __init__(
        self, function: TensorFunction, state: Sequence[Tensor] = (), cuda_graphs: bool = False
    ) -> None:
        self.function, self.state, self.cuda_graphs = function, state, cuda_graphs
        self._programs: dict[tuple[Any, ...], TensorFunction] = {}

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        inputs = [tensor.contiguous() for tensor in tensors]
        kinds = tuple((tensor.shape, tensor.dtype, tensor.device) for tensor in inputs)
        program = self._programs.get(kinds) or self._programs.setdefault(kinds, self._build(inputs))
        if not self.cuda_graphs:
            return program(*inputs)
        torch.compiler.cudagraph_mark_step_begin()
        # A CUDA graph's next replay overwrites its outputs.
        return [output.clone() for output in program(*inputs)]

    def __getstate__(self) -> dict[str, Any]:
        """A copy records its own programs: these hold the original's tensors."""
        return vars(self) | {"_programs": {}}

    def _build(self, inputs: list[Tensor]) -> TensorFunction:
        if not has_compiler():
            return self.function
        from torch._inductor import compile as compile_graph
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        on_cpu = inputs[0].is_cpu
        # Copies, so that inputs which happen to share memory this time are not recorded as one.
        examples = [tensor.detach().clone() for tensor in inputs]
        rewritten: Any = {_aten.addmm.default: _addmm} if on_cpu else {}
        before = [tensor.detach().clone() for tensor in self.state]
        with torch.random.fork_rng(devices=[] if on_cpu else [inputs[0].device]):
            graph = make_fx(lambda *tensors: list(self.function(*tensors)), rewritten)(*examples)
        options = _options_for(inputs[0].device) | {"triton.cudagraphs": self.cuda_graphs}
        with torch.no_grad():
            # Recording ran the function. Undone, a resumed run equals one that never stopped.
            for tensor, saved in zip(self.state, before, strict=True):
                tensor.copy_(saved)
            # Without these stand-ins, the compiler skips its cache on disk.
            stand_ins = FakeTensorMode(
                allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True
            )
            shapes: Any = list(map(stand_ins.from_tensor, examples))
            program: Any = compile_graph(_with_scalars_stored(graph), shapes, options)
        return program


def _with_scalars_stored(module: GraphModule) -> GraphModule:
    """Otherwise a scalar, such as Adam's step size, is worked out again for every element."""

    def rank(node: Node) -> int:
        return getattr(node.meta.get("val"), "ndim", 0)

    for node in list(module.graph.nodes):
        is_scalar = isinstance(node.meta.get("val"), Tensor) and rank(node) == 0
        if is_scalar and node.op == "call_function" and any(map(rank, node.users)):
            with module.graph.inserting_after(node):
                stored = module.graph.call_function(_aten.as_strided.default, (node, [], []))
            node.replace_all_uses_with(stored, rank)
    for node in module.graph.nodes:
        node.meta.clear()  # the compiler refuses the recorder's stand-ins for values
    module.recompile()
    return module


def _addmm(bias: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Apart, the bias fuses with what follows; and BLAS is slow to write a narrow result."""
    narrow = weights.shape[1] < _NARROW < len(rows)
    return ((weights.T @ rows.T).T.contiguous() if narrow else rows @ weights) + bias
