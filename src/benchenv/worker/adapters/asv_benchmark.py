"""Runs one asv benchmark, with its setup, its teardown and its cache."""

import contextlib
import dataclasses
import hashlib
import inspect
import math
import os
import pickle
import shutil
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..measure import memory
from ..outcomes import START_AGAIN, Skip, Stop
from ..protocol import Finished
from ..spec import ImportSpec
from .jobs import ArmContext, FigureJob, ImportedJob, SingleCallJob

FIGURES = {"peakmem": "peak_memory", "track": "value", "mem": "value"}


@dataclasses.dataclass
class Benchmark:
    name: str
    kind: str
    module: ModuleType
    owner: type | None
    attribute: str
    bound_name: str  # its name by the module's variable, where `name` has the class's __name__
    cache: str = ""  # the name of the first benchmark that has the same setup_cache

    def sources(self) -> list[Any]:
        """Returns where asv looks for attributes: the function, a new instance, the module."""
        if not self.owner:
            return [getattr(self.module, self.attribute), self.module]
        instance = self.owner()
        return [getattr(instance, self.attribute), instance, self.module]


def first(sources: list[Any], name: str, default: Any = None) -> Any:
    given = (getattr(source, name, None) for source in sources)
    return next((value for value in given if value is not None), default)


def _every(sources: list[Any], name: str) -> list[Callable[..., Any]]:
    """Returns the functions with this name, ignoring case so that `setUp` counts."""
    found = (getattr(each, key) for each in sources for key in dir(each) if key.lower() == name)
    return list(filter(callable, found))


def _cached(benchmark: Benchmark, arm: ArmContext, scratch: Path) -> tuple[Any, ...]:
    """Enters the folder of `setup_cache`, runs it once for each side, and returns its value."""
    sources = benchmark.sources()
    make = first(sources, "setup_cache")
    # Without a cache, it has a folder of its own, since another lane would empty a shared one.
    owner = benchmark.cache if make else arm.spec.workdir
    folder = scratch / hashlib.sha256(os.fsencode(owner)).hexdigest()[:16]
    file = folder / "cache.pickle"
    if not file.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    os.chdir(folder)
    if not make:
        return ()
    if not file.exists():
        for setup in filter(_takes_nothing, _every(sources, "setup")[::-1]):
            setup()
        file.with_suffix(".draft").write_bytes(pickle.dumps(make()))
        file.with_suffix(".draft").replace(file)
        # What it has left in this process would count for this one benchmark only.
        raise Stop(
            "failed",
            "the value of its setup_cache was deleted; leave cache.pickle alone",
            [START_AGAIN],
        )
    value = pickle.loads(file.read_bytes())
    return () if value is None else (value,)


def _takes_nothing(setup: Callable[..., Any]) -> bool:
    with contextlib.suppress(TypeError):
        inspect.signature(setup).bind()
        return not inspect.ismethod(setup)
    return False


def _timed_job(sources: list[Any]) -> type[ImportedJob]:
    repeat = first(sources, "repeat")
    most = repeat[1] if isinstance(repeat, list | tuple) else repeat
    is_single = (first(sources, "number"), most, first(sources, "warmup_time")) == (1, 1, 0)
    return SingleCallJob if is_single else ImportedJob


def run(
    benchmark: Benchmark, values: tuple[Any, ...], import_spec: ImportSpec, arm: ArmContext
) -> Finished:
    sources = benchmark.sources()
    setups, teardowns = _every(sources, "setup")[::-1], _every(sources, "teardown")
    is_fresh = True

    def call(steps: list[Callable[..., Any]]) -> None:
        for step in steps:
            step(*arguments)

    def renew() -> None:
        nonlocal is_fresh
        if not is_fresh:
            call([*teardowns, *setups])
        is_fresh = False

    try:
        arguments = (*_cached(benchmark, arm, Path(import_spec.scratch)), *values)
        call(setups)
    except NotImplementedError as error:
        raise _skip("its setup", error) from None
    renews = setups or (teardowns and first(sources, "number"))
    kind = FigureJob if benchmark.kind in FIGURES else _timed_job(sources)
    job = kind(arm, sources[0], arguments, reset=renew if renews else None, without_gc=True)
    if first(sources, "timer") and benchmark.kind == "time":
        job.workload.notes.append("its own timer is not used: this is wall time")
    try:
        arm.serve(job)
    except NotImplementedError as error:
        # Torch also raises this for an operator that it lacks. That is a failure, not a skip.
        if type(error).__name__ == "SkipNotImplemented" or _is_raised_by(error, sources[0]):
            raise _skip("it", error) from None
        raise
    finally:
        call(teardowns)
    job.figures = _figures(benchmark.kind, job, str(first(sources, "unit", "unit")))
    return job.finish()


def _figures(kind: str, job: ImportedJob, unit: str) -> dict[str, tuple[float, str]]:
    if kind == "mem":
        return {"value": (memory.size_of(job.first_output, job.torch), "byte")}
    return {"value": (_number(job.first_output), unit)} if kind == "track" else {}


def _skip(subject: str, error: NotImplementedError) -> Skip:
    detail = f": {error}" if str(error) else ""
    return Skip(f"{subject} raised NotImplementedError{detail}")


def _is_raised_by(error: BaseException, function: Callable[..., Any]) -> bool:
    """Whether the error comes from a `raise` in the function's own body."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    code = getattr(inspect.unwrap(function), "__code__", None)
    is_own = code and (last.filename, last.name) == (code.co_filename, code.co_name)
    return bool(is_own) and "raise " in (last.line or "")


def _number(value: Any) -> float:
    try:
        number = value if type(value) is int and abs(value) < 2**63 else float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise Stop("failed", f"it must return a number, not {type(value).__name__}") from None
    if math.isnan(number):
        raise Skip("it returned NaN")
    return number
