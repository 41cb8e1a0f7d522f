"""Compiles a function from a trace of its tensor operations.

``torch.compile`` reads the function's Python instead. Through TensorDict that takes three times as
long, and each call then checks so many guards that a small network gains little.
"""

import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

_NARROW = 16
_FOR_PROFILERS = {"aot_inductor.enable_line_tables", "aot_inductor.enable_frame_pointer"}
"""Options that are on by default, and only lengthen a build."""
_aten = torch.ops.aten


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


def report_failure(error: Exception) -> None:
    """Says that a build failed, in one line, and once for each cause."""
    reason = str(error).strip().partition("\n")[0][:100]
    _say_once(f"Compiling failed ({type(error).__name__}: {reason}), so this runs eagerly.")


@cache
def _say_once(line: str) -> None:
    print(line, file=sys.stderr)


class Compiled:
    """``function``, compiled once for each set of input shapes. If that fails, it runs eagerly.

    Each argument is a tensor or a dict of tensors, and the result is a sequence or a dict of them.
    The function's Python runs only while it is traced, so whatever else changes between calls must
    be a tensor that changes in place.

    Args:
        state: the tensors, other than its inputs, that ``function`` changes.
        cuda_graphs: on a GPU, launch all of the program's kernels with one call.
    """

    def __init__(
        self, function: Callable[..., Any], state: Sequence[Tensor] = (), cuda_graphs: bool = False
    ) -> None:
        self.function, self.state, self.cuda_graphs = function, state, cuda_graphs
        self._programs: dict[tuple[Any, ...], tuple[Any, list[Any] | None]] = {}

    def __call__(self, *arguments: Tensor | dict[Any, Tensor]) -> Any:
        layout = tuple(tuple(one) if isinstance(one, dict) else None for one in arguments)
        inputs = [
            tensor.contiguous()
            for one in arguments
            for tensor in (one.values() if isinstance(one, dict) else (one,))
        ]
        signature = (layout, *((tensor.shape, tensor.dtype, tensor.device) for tensor in inputs))
        program, names = self._programs.get(signature) or self._programs.setdefault(
            signature, self._build(layout, inputs)
        )
        if program is None:
            return self.function(*arguments)
        outputs = program(*inputs)
        return outputs if names is None else dict(zip(names, outputs, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        """A copy traces its own programs: these hold the original's tensors."""
        return vars(self) | {"_programs": {}}

    def _build(self, layout: Iterable[Any], inputs: list[Tensor]) -> tuple[Any, list[Any] | None]:
        """The program on flat tensors, or ``None``, and the names of its outputs."""
        names = None

        def flat_function(*tensors: Tensor) -> list[Tensor]:
            nonlocal names
            rest = iter(tensors)
            result = self.function(
                *(next(rest) if keys is None else {k: next(rest) for k in keys} for keys in layout)
            )
            names = list(result) if isinstance(result, dict) else None
            return list(result if names is None else result.values())

        if not has_compiler():
            return None, None
        # Copies, so that inputs which happen to share memory this time are not traced as one.
        examples = [tensor.detach().clone() for tensor in inputs]
        try:
            program = self._compile(self._trace(flat_function, examples), examples)
            if self.cuda_graphs and examples[0].is_cuda:
                program = _CudaGraph(program, examples, self._undone)
            return program, names
        # A fault of the function itself is raised again by its eager run.
        except Exception as error:
            report_failure(error)
            return None, None

    def _trace(self, function: Callable[..., Any], examples: list[Tensor]) -> GraphModule:
        from torch.fx.experimental.proxy_tensor import make_fx

        decompositions: Any = {_aten.addmm.default: _addmm} if examples[0].is_cpu else {}
        with self._undone(examples[0].device):
            return make_fx(function, decompositions)(*examples)

    @contextmanager
    def _undone(self, device: torch.device) -> Iterator[None]:
        """For a trial call of the function, so that a resumed run equals an unbroken one."""
        before = [tensor.detach().clone() for tensor in self.state]
        try:
            with torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]):
                yield
        finally:
            with torch.no_grad():
                for tensor, saved in zip(self.state, before, strict=True):
                    tensor.copy_(saved)

    @torch.no_grad()
    def _compile(self, graph: GraphModule, examples: list[Tensor]) -> Any:
        from torch._inductor import compile as compile_graph
        from torch._inductor import list_options
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        # fallback_random draws from torch's own random stream, which checkpoints can restore.
        # Reordered, the draws would differ from an eager run's.
        options = {"fallback_random": True, "reorder_for_locality": False, "size_asserts": False}
        if examples[0].is_cpu:  # the pattern matcher would undo _addmm
            options |= {"cpp_wrapper": True, "pattern_matcher": False}
            options["cpp.vec_isa_ok"] = True  # its trial builds take seconds
            options |= dict.fromkeys(_FOR_PROFILERS & set(list_options()), False)
            _store_before_broadcasts(graph)
        for node in graph.graph.nodes:
            node.meta.clear()  # Inductor refuses the tracer's fake tensors
        # Inductor uses its cache on disk only for fake example inputs.
        mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
        fakes: Any = list(map(mode.from_tensor, examples))
        # The trace already holds autocast's casts.
        with torch.autocast(examples[0].device.type, enabled=False):
            return compile_graph(graph, fakes, options)


class _CudaGraph:
    """Replays a program's kernels on inputs of its own. It has never run on a GPU.

    Inductor's own graphs refuse a program that changes its weights, unless Dynamo traced it.
    """

    def __init__(self, program: Any, inputs: list[Tensor], undone: Callable[..., Any]) -> None:
        self.inputs, device = inputs, inputs[0].device
        with torch.cuda.device(device):
            with undone(device):  # the first call tunes kernels, which cannot be recorded
                program(*inputs)
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.outputs = program(*inputs)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        for own, new in zip(self.inputs, inputs, strict=True):
            own.copy_(new)
        self.graph.replay()
        return [output.clone() for output in self.outputs]  # the next replay overwrites them


def is_build_failure(error: Exception) -> bool:
    """Whether ``torch.compile`` raised it, and not the function."""
    return isinstance(error, torch._dynamo.exc.TorchDynamoException)


def _store_before_broadcasts(module: GraphModule) -> None:
    """Makes Inductor compute a small tensor once, and not again for each element of a larger one.

    It would otherwise work out Adam's step size for every weight, and a quantile for every target.
    """
    from torch._inductor import test_operators  # noqa: F401  (it defines the realize operator)

    def size(node: Node) -> int:
        value = node.meta.get("val")
        return value.numel() if isinstance(value, Tensor) else 0

    graph, store = module.graph, torch.ops._inductor_test.realize.default
    for user in list(graph.nodes):
        is_pointwise = torch.Tag.pointwise in getattr(user.target, "tags", ())
        if is_pointwise or user.target == _aten.expand.default:
            for node in user.all_input_nodes:
                if node.op == "call_function" and 0 < size(node) < size(user):
                    with graph.inserting_before(user):
                        user.replace_input_with(node, graph.call_function(store, (node,)))
    module.recompile()


def _addmm(bias: Tensor, rows: Tensor, weights: Tensor, **factors: float) -> Tensor:
    """Adds the bias separately, so that Inductor fuses it with the next operation."""
    if factors:
        return NotImplemented
    narrow = weights.shape[1] < _NARROW < len(rows)  # BLAS is slow to write a narrow result
    return ((weights.T @ rows.T).T.contiguous() if narrow else rows @ weights) + bias
