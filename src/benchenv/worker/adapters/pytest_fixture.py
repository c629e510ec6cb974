"""The `benchmark` fixture. It has pytest-benchmark's interface, but benchenv does the timing."""

import contextlib
import dataclasses
import json
import statistics
from collections.abc import Callable
from typing import Any, NoReturn

from ..outcomes import Skip
from ..protocol import Finished
from .collecting import plain
from .jobs import ArmContext, ImportedJob


class FixtureAlreadyUsed(Exception):
    pass


class Stats:
    """This round's figures, for a test that derives a rate from them."""

    def __init__(self, data: list[float]) -> None:
        self.stats, self.data, self.sorted_data = self, data, sorted(data)
        self.min, self.max, self.rounds, self.total = min(data), max(data), len(data), sum(data)
        self.mean, self.median = statistics.fmean(data), statistics.median(data)
        self.stddev = statistics.stdev(data) if len(data) > 1 else 0.0
        at_least_two = data * 2 if len(data) == 1 else data
        self.q1, _, self.q3 = statistics.quantiles(at_least_two, method="inclusive")
        self.iqr, self.ops, self.iterations = self.q3 - self.q1, 1 / (self.mean or 1e-12), 1

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key, default)


def options_of(item: Any) -> dict[str, Any]:
    marker = item.get_closest_marker("benchmark")
    return dict(marker.kwargs) if marker else {}


class BenchmarkFixture:
    enabled = True
    disabled = skipped = has_error = False

    def __init__(self, item: Any, arm: ArmContext) -> None:
        call = getattr(item, "callspec", None)
        self.name, self.fullname = item.name, item.nodeid
        self.param: str | None = call.id if call else None
        self.params: dict[str, Any] | None = call.params if call else None
        self._options = options_of(item)
        self._options.setdefault("disable_gc", item.config.getoption("benchmark_disable_gc"))
        self.group = self._options.get("group")
        self.extra_info: dict[str, Any] = {}
        self.stats: Stats | None = None
        self._arm = arm
        self.job: ImportedJob | None = None

    def _measure(
        self, fn: Callable[..., Any], args: Any, kwargs: Any, reset: Callable[[], None] | None
    ) -> ImportedJob:
        if self.job:
            raise FixtureAlreadyUsed("the benchmark fixture can be used only once in a test")
        without_gc = bool(self._options["disable_gc"])
        self.job = job = ImportedJob(self._arm, fn, tuple(args), dict(kwargs), reset, without_gc)
        if "timer" in self._options:
            job.workload.notes.append("its own timer is not used: this is wall time")
        self._arm.serve(job)
        self.stats = Stats(job.samples or job.first_calls)
        return job

    def __call__(
        self, function_to_benchmark: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return self._measure(function_to_benchmark, args, kwargs, None).timer.call()

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        if not (setup or teardown):
            job = self._measure(target, args, kwargs or {}, None)
            is_single = rounds == iterations == 1 and not warmup_rounds
            return job.first_output if is_single else job.timer.call()
        current: list[tuple[Any, Any]] = []

        def close() -> None:
            if current:
                positional, named = current.pop()
                if teardown:
                    teardown(*positional, **named)

        def reset() -> None:
            close()
            if (made := setup() if setup else None) and (args or kwargs):
                raise TypeError("give args and kwargs, or have setup return them, but not both")
            current.append(made or (args, kwargs or {}))

        job = self._measure(lambda: target(*current[0][0], **current[0][1]), (), {}, reset)
        reset()
        output = job.timer.call()
        close()
        return output

    def weave(self, *_: Any, **__: Any) -> NoReturn:
        raise Skip("benchmark.weave is not supported; pass the function to benchmark itself")

    patch = weave

    def finish(self) -> Finished:
        assert self.job
        info = json.loads(json.dumps({str(k): _as_json(v) for k, v in self.extra_info.items()}))
        for name, value in info.items():
            if type(value) in (int, float):
                with contextlib.suppress(ValueError):  # benchenv measures a metric of that name
                    self.job.built.ctx.metric(name, value)
        group = None if self.group is None else str(self.group)
        return dataclasses.replace(self.job.finish(), extra_info=info, group=group)


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _as_json(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    return value if isinstance(value, str) else plain(value)
