"""Every private name of PyTorch that the package uses, which any release of it may rename.

Each has a substitute that gives the same results, if more slowly. They are looked up at import, so
that a call pays nothing for that.
"""

import sys
import warnings
from _thread import _count as _other_threads
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter, is_
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import Function
from torch.compiler import is_compiling, is_dynamo_compiling

P = ParamSpec("P")
R = TypeVar("R")
Tensors = tuple[Tensor, ...]

_PLAIN = (Tensor, torch.nn.Parameter)
_TRANSFORM_KEYS = (
    "FuncTorchDynamicLayerFrontMode",
    "FuncTorchDynamicLayerBackMode",
    "FuncTorchGradWrapper",
    "AutogradFunctionality",
    "ADInplaceOrView",
)

_missing: list[str] = []


def _private(name: str, substitute: Any = None) -> Any:
    """`torch.name`, or the substitute if that has gone."""
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        _missing.append(f"torch.{name}")
        return substitute


def _holder(name: str, substitute: object) -> Any:
    """What has the variable `torch.name` as an attribute, for one that each call must read anew."""
    module, _, variable = name.rpartition(".")
    if _private(name) is None:
        return SimpleNamespace(**{variable: substitute})
    return _private(module)


def _any_tensor_requires_grad(*arguments: object) -> bool:
    return any(isinstance(x, Tensor) and x.requires_grad for x in arguments)


# Without one of these, a kernel could give a transform zero tangents, or a registered operator
# could not run. So the plain definitions then take every call.
_are_transforms_active = _private("_C._are_functorch_transforms_active")
_forward_ad = _holder("autograd.forward_ad._current_level", 0)
below_autograd = _private("_C._AutoDispatchBelowAutograd", torch.inference_mode)
_included_keys = _private("_C._dispatch_tls_local_include_set")
_excluded_keys = _private("_C._dispatch_tls_local_exclude_set")
_force_keys = _private("_C._ForceDispatchKeyGuard")
_transform_keys = [_private(f"DispatchKey.{key}") for key in _TRANSFORM_KEYS]
ALLOWS_KERNELS = not _missing

# These substitutes answer so that a call goes through the dispatcher, which is always right.
_count_dispatch_modes = _private("_C._len_torch_dispatch_stack", lambda: 1)
_python_dispatch = _holder("utils._python_dispatch._is_in_torch_dispatch_mode", True)
_has_storage = _private("_C._has_storage", lambda tensor: False)
_is_zero_tensor = _private("Tensor._is_zerotensor", lambda tensor: True)

any_requires_grad = _private("_C._any_requires_grad", _any_tensor_requires_grad)
_is_tracing = _private("_C._is_tracing", torch.jit.is_tracing)
_without_dispatch_modes = _private("_C._DisableTorchDispatch")
_delayed_error = _private("_C._functions.DelayedError")
# In place, and on a GPU in one launch.
subtract_each = _private("_foreach_sub_", lambda these, those: [*map(Tensor.sub_, these, those)])

# These have none. While any name is missing, the plain definitions serve `torch.func`.
_transforms = _private("_C._functorch.get_interpreter_stack")
_GRAD = _private("_C._functorch.TransformType.Grad")
_VMAP = _private("_C._functorch.TransformType.Vmap")
_innermost_transform = _private("_C._functorch.peek_interpreter_stack")
_pop_transform = _private("_C._functorch.pop_dynamic_layer_stack")
_push_transform = _private("_C._functorch.push_dynamic_layer_stack")
_as_grad = _private("_C._functorch.CGradInterpreterPtr")
_as_vmap = _private("_C._functorch.CVmapInterpreterPtr")
_node_on_one_level = _private("_functorch.utils.enable_single_level_autograd_function")
_unwrap_if_dead = _private("_C._functorch.unwrap_if_dead")
_unwrap_for_grad = _private("_C._functorch._unwrap_for_grad")
_wrap_for_grad = _private("_C._functorch._wrap_for_grad")
_unwrap_batched = _private("_C._functorch._unwrap_batched")
_add_batch_dim = _private("_C._functorch._add_batch_dim")
_top_hooks = _private("_C._autograd._top_saved_tensors_default_hooks")
_pop_hooks = _private("_C._autograd._pop_saved_tensors_default_hooks")
_push_hooks = _private("_C._autograd._push_saved_tensors_default_hooks")
pad_packed = _private("_pad_packed_sequence")

if _missing:
    warnings.warn(
        f"PyTorch {torch.__version__} lacks {', '.join(_missing)}, so seqlabel_fast gives its "
        "results more slowly. Upgrade seqlabel_fast, or use an older PyTorch.",
        RuntimeWarning,
        stacklevel=1,
    )


def is_transformed() -> bool:
    """Whether forward-mode AD or a `torch.func` transform is on, or must be taken to be."""
    if ALLOWS_KERNELS:
        return _are_transforms_active() or _forward_ad._current_level >= 0
    return not (is_exporting() or torch.jit.is_tracing())  # which would freeze their loops


def is_reverse_mode() -> bool:
    """Whether the transforms that are on, if any, are only `grad`, `vjp` and `vmap`."""
    if _missing or _forward_ad._current_level >= 0:
        return False
    return all(transform.key() in (_GRAD, _VMAP) for transform in _transforms() or ())


def is_exporting() -> bool:
    """In PyTorch 2.10, `torch.compile` takes the public function to be always true."""
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def is_exporting_to_onnx() -> bool:
    """The cheap questions come first, since `torch.onnx` is slow to import."""
    capturing = is_exporting() if is_compiling() else _is_tracing()
    return capturing and torch.onnx.is_in_onnx_export()


def needs_dispatcher(tensors: Sequence[Tensor | None]) -> bool:
    """Whether something watches the operations on these tensors, or they are more than memory."""
    if is_dynamo_compiling() or _count_dispatch_modes() or _is_tracing():
        return True
    if _python_dispatch._is_in_torch_dispatch_mode:  # a pre-dispatch tracer is not on that stack
        return True
    for tensor in tensors:
        # The dispatcher resolves what DLPack cannot see: the negative bit, and vmap's wrappers.
        if tensor is not None and (
            type(tensor) not in _PLAIN or tensor.is_neg() or not _has_storage(tensor)
        ):
            return True
    return False


def is_symbolic_zero(gradient: Tensor | None) -> bool:
    """Whether it is one of autograd's zeros that have no memory."""
    return gradient is not None and _is_zero_tensor(gradient)


def direct_apply(node: type[Function]) -> Callable[..., Any]:
    """`node.apply` without its Python layer, which serves `torch.func` and costs as a kernel.

    Its backward pass likewise skips the layer that chooses between `backward` and `vjp`.
    """
    with suppress(AttributeError):
        node._backward_cls.apply = node.backward  # type: ignore[attr-defined]
    apply = getattr(super(Function, node), "apply", node.apply)

    def record(*inputs: object) -> Any:
        _kept_until_recorded = _hold_accumulators(inputs) if _other_threads() else None
        return apply(*inputs)

    return record


def through_transforms(
    tensors: Sequence[Any],
    node: Callable[[Sequence[Any]], Tensors],
    batched: Callable[[Sequence[Any], Sequence[int | None], int], Tensors],
) -> Tensors:
    """Hands tensors or None to a node or, under `vmap`, with their axes and its size to a rule.

    The rule gives the mapped axis first. The node's forward goes on by `beneath_grad`. This is the
    way of `Function.apply`, less its walks over pytrees, which take ten times as long as a loss.
    """
    tensors = [x if x is None else _unwrap_if_dead(x) for x in tensors]  # as after `vjp` returns
    if (transform := _innermost_transform()) is None:
        return node(tensors)
    if transform.key() == _GRAD:
        with _node_on_one_level():
            return node(tensors)
    level, size = transform.level(), _as_vmap(transform).batchSize()
    pairs = [(x, x) if x is None else _unwrap_batched(x, level) for x in tensors]
    tensors, axes = zip(*pairs, strict=True)
    if axes.count(None) == len(axes):
        return _beneath(through_transforms, tensors, node, batched)
    return tuple([_add_batch_dim(x, 0, level) for x in _beneath(batched, tensors, axes, size)])


def beneath_grad(function: Callable[[Sequence[Any]], Tensors], tensors: Sequence[Any]) -> Tensors:
    """Runs it for the transforms and the autograd outside the innermost transform, a `grad`."""
    transform = _innermost_transform()
    level = transform.level()
    unwrapped = [x if x is None else _unwrap_for_grad(x, level) for x in tensors]
    with torch.set_grad_enabled(_as_grad(transform).prevGradMode()):
        return tuple([_wrap_for_grad(x, level) for x in _beneath(function, unwrapped)])


def _beneath(function: Callable[..., Tensors], *arguments: Any) -> Tensors:
    transform = _pop_transform()
    try:
        return function(*arguments)
    finally:
        _push_transform(transform)


def _hold_accumulators(inputs: Sequence[Any]) -> object:
    """While the result lives, so do the leaves' gradient accumulators, which averts a deadlock.

    A method such as `weight.square()` in another thread makes a missing accumulator under the
    leaf's lock, and waits there for the GIL. `apply` would wait for that lock and keep the GIL.
    A node in C++ waits for it without the GIL, and this one is the cheapest that takes any inputs.
    Indexing with ints or None keeps the GIL too, so a caller's tensor gets a method instead.
    """
    leaves = [x for x in inputs if issubclass(type(x), Tensor) and x.is_leaf and x.requires_grad]
    if not leaves or is_dynamo_compiling() or (ALLOWS_KERNELS and _are_transforms_active()):
        return None
    if _without_dispatch_modes is None or _delayed_error is None:
        return [leaf.view_as(leaf) for leaf in leaves]
    with _without_dispatch_modes():  # or a tracer would record the node's outputs
        return _delayed_error("", len(leaves))(*leaves)


@contextmanager
def transforms_allowed() -> Iterator[None]:
    """Lets `torch.func` work beneath a dispatch mode, and inside hooks for saved tensors."""
    if not ALLOWS_KERNELS:  # then no backward pass runs in one
        yield
        return
    excluded = _excluded_keys()
    for key in _transform_keys:
        excluded = excluded.remove(key)
    with _force_keys(_included_keys(), excluded), ExitStack() as later:
        while not _missing and (hooks := _top_hooks(True)):
            _pop_hooks()
            later.callback(_push_hooks, *hooks)
        yield


def library_file() -> str:
    """The shared library through which PyTorch's C functions can be found."""
    # Windows does not search a library's dependencies. A bare name is the module that is loaded
    # already, whichever folder a distribution keeps it in.
    return "torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__


def recurrent_weights(layer: Any) -> list[Tensor]:
    """Those that an `nn.RNNBase` would run on now, layer by layer and direction by direction."""
    try:
        weights, own = layer._flat_weights, layer._parameters.values()
        # PyTorch's own check looks each one up by name, which takes as long as a short sentence.
        if is_compiling() or len(weights) != len(own) or not all(map(is_, weights, own)):
            layer._update_flat_weights()
        return layer._flat_weights
    except AttributeError:
        return [weight for weights in layer.all_weights for weight in weights]


def whole_or_eager(function: Callable[P, R]) -> Callable[P, R]:
    """`torch.compile` may trace it into a caller's graph, but makes no graphs inside it.

    Without these names, those who compile still get the right results, from PyTorch's recurrence.
    """
    with suppress(AttributeError, TypeError):
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def version_of(tensor: Tensor) -> object:
    """It changes when the tensor is changed in place. The substitute equals nothing."""
    return getattr(tensor, "_version", object())


def scan(*arguments: Any, **options: Any) -> Any:
    """Slow to import. It has no substitute, as a loop would freeze the example's length."""
    try:
        from torch._higher_order_ops.scan import scan
    except ImportError as error:
        raise RuntimeError(
            f"PyTorch {torch.__version__} lacks the `scan` that exports a CRF to ONNX. Upgrade "
            "seqlabel_fast, or export with an older PyTorch."
        ) from error
    return scan(*arguments, **options)
