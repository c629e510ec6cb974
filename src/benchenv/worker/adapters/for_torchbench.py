"""The scenario of every TorchBench model. It times `invoke()`, as TorchBench's own runner does."""

import contextlib
import importlib
import operator
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import structures
from ..context import Context
from ..outcomes import Skip, describe, remedy_for
from ..spec import Spec

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_LOOKS_FOR_A_FILE = re.compile(r"\b(exists|is_?dir|is_?file)\(")
_MOST_LOSSES = 3
_DEPTH = 2  # a model may keep its inputs in a trainer of its own

Place = tuple[Any, str]  # an object, and the name of an attribute


def scenario(spec: Spec) -> ModuleType:
    module = ModuleType("scenario")
    vars(module)["build"] = lambda ctx: _build(spec, ctx)
    return module


def _build(spec: Spec, ctx: Context) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    if spec.lock_problem:
        raise Skip(spec.lock_problem)
    if spec.dtype not in _PRECISIONS:
        raise Skip(f"TorchBench has no {spec.dtype}; it has {', '.join(_PRECISIONS)}")
    import torch

    os.chdir(ctx.workdir)  # some models write files
    with _inside(str(spec.checkout), torch):
        importlib.import_module("torchbenchmark")  # without it no model works, so this fails
        _follow_metadata(spec)
        model = _construct(_import(spec), spec)
    ctx.metric("batch_size", model.batch_size)
    places = tuple(_places(torch, model, _DEPTH))
    held = (leaf for place in places for _, leaf in structures.leaves(getattr(*place)))
    inputs = tuple({id(leaf): leaf for leaf in held if _is_input(torch, leaf)}.values())
    take_losses = _noting_losses(torch, spec) if spec.params["test"] == "train" else None

    def invoke() -> Any:
        try:
            output = model.invoke()
        except NotImplementedError as error:
            _skip_if_declined(error, spec)
            raise
        return take_losses() if take_losses else output

    def call(*given: Any) -> Any:
        if all(map(operator.is_, given, inputs)):
            return invoke()
        with _holding(torch, places, dict(zip(map(id, inputs), given, strict=True))):
            return invoke()

    return call, inputs


@contextlib.contextmanager
def _inside(checkout: str, torch: Any) -> Iterator[None]:
    """Gives TorchBench its own top-level `utils`, and afterwards undoes what it has replaced."""

    def take_utils() -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] == "utils"]
        return {name: sys.modules.pop(name) for name in names}

    others, manual_seed = take_utils(), torch.manual_seed
    sys.path.insert(0, checkout)
    try:
        yield
    finally:
        torch.manual_seed = manual_seed  # TorchBench's ignores its argument
        take_utils()
        sys.modules.update(others)
        sys.path[:] = [*(entry for entry in sys.path if entry != checkout), checkout]


def _follow_metadata(spec: Spec) -> None:
    """Skips what TorchBench's own tests skip, which is often too large for the device."""
    file = Path(spec.folder, "metadata.yaml")
    text = file.read_text(errors="replace") if file.is_file() else ""
    if "not_implemented" in text:
        ours = {"test": spec.params["test"], "device": spec.device}
        for entry in importlib.import_module("yaml").safe_load(text).get("not_implemented") or ():
            if all(ours.get(key) == value for key, value in entry.items()):
                raise Skip(f"its metadata.yaml leaves out {ours['test']} on {spec.device}")


def _import(spec: Spec) -> Any:
    name = os.path.basename(spec.folder)
    try:
        kind = importlib.import_module(f"torchbenchmark.models.{name}").Model
    except Exception as error:
        traceback.print_exc()
        raise Skip(f"it cannot be imported: {describe(error)}{remedy_for(error)}") from None
    if not hasattr(kind, "name"):
        kind.name = name
    return kind


def _construct(kind: Any, spec: Spec) -> Any:
    # On the CPU, float32 is every model's default. On a GPU the default is often another type.
    is_default = (spec.dtype, spec.device) == ("float32", "cpu")
    flags = [] if is_default else ["--precision", _PRECISIONS[spec.dtype]]
    test, batch = spec.params["test"], spec.batch or None
    try:
        return kind(test=test, device=spec.device, batch_size=batch, extra_args=flags)
    except NotImplementedError as error:
        _skip_if_declined(error, spec)
        raise
    except (ImportError, OSError, AssertionError) as error:
        line = traceback.extract_tb(error.__traceback__)[-1].line or ""
        if isinstance(error, AssertionError) and not _LOOKS_FOR_A_FILE.search(line):
            raise
        traceback.print_exc()
        if isinstance(error, ImportError):
            raise Skip(f"it cannot be imported: {describe(error)}{remedy_for(error)}") from None
        raise Skip(
            f"its data is missing: {describe(error)}; benchenv does not run its install.py, so "
            "fetch the data into the checkout"
        ) from None


def _skip_if_declined(error: NotImplementedError, spec: Spec) -> None:
    """The same error from inside torch, such as for a missing kernel, is a failure."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    if Path(last.filename).is_relative_to(str(spec.checkout)) and "raise" in (last.line or ""):
        raise Skip(f"TorchBench does not implement this test: {describe(error)}") from None


def _noting_losses(torch: Any, spec: Spec) -> Callable[[], Any]:
    """Returns a function that gives a call's losses. A train test returns nothing to check."""
    losses: list[Any] = []
    backward, is_far = torch.autograd.backward, False

    def noting(tensors: Any, *args: Any, **kwargs: Any) -> None:
        losses.append(tensors)
        backward(tensors, *args, **kwargs)

    def take() -> tuple[Any, ...] | None:
        # Over many updates, an optimizer turns rounding noise into other weights.
        nonlocal is_far
        taken = None if is_far else tuple(losses[:_MOST_LOSSES])
        is_far |= len(losses) > _MOST_LOSSES
        losses.clear()
        return taken or None

    # Dynamo would compile these again for each length of the list. Eager is spared its import.
    may_compile = spec.backend != "eager" and hasattr(torch, "compiler")
    torch.autograd.backward = torch.compiler.disable(noting) if may_compile else noting
    return torch.compiler.disable(take) if may_compile else take


def _is_input(torch: Any, value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter)


def _places(torch: Any, owner: Any, depth: int) -> Iterator[Place]:
    """Yields the attributes with inputs. `get_module()` may name others than `invoke()` uses."""
    for name, value in vars(owner).items():
        if any(_is_input(torch, leaf) for _, leaf in structures.leaves(value)):
            yield owner, name
        elif (
            depth > 1
            and type(value).__module__.startswith("torchbenchmark.")
            and hasattr(value, "__dict__")
            and not isinstance(value, torch.nn.Module)
        ):
            yield from _places(torch, value, depth - 1)


@contextlib.contextmanager
def _holding(torch: Any, places: Sequence[Place], given: dict[int, Any]) -> Iterator[None]:
    """Gives the model an exporter's tensors, or its inputs would be exported as constants."""
    before = [getattr(*place) for place in places]
    for (owner, name), value in zip(places, before, strict=True):
        tensors = (leaf for _, leaf in structures.leaves(value) if isinstance(leaf, torch.Tensor))
        swapped = (given.get(id(tensor), tensor) for tensor in tensors)
        setattr(owner, name, structures.rebuild(value, swapped, torch.Tensor))
    try:
        yield
    finally:
        for (owner, name), value in zip(places, before, strict=True):
            setattr(owner, name, value)
