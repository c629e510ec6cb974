"""The `benchmark` fixture. It has pytest-benchmark's interface, but benchenv does the timing."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any, NoReturn

from ..outcomes import Skip
from ..protocol import Finished
from .jobs import ArmContext, ImportedJob, SingleCallJob
from .parameters import plain
from .pytest_stats import Metadata

NAMES = ("benchmark", "codspeed_benchmark")  # of the fixtures, and of the marks
TIMER = "time.perf_counter"


class FixtureAlreadyUsed(Exception):
    pass


def options_of(item: Any) -> dict[str, Any]:
    marker = next(filter(None, map(item.get_closest_marker, NAMES)), None)
    return dict(marker.kwargs) if marker else {}


class BenchmarkFixture:
    enabled = True
    disabled = skipped = has_error = False

    def __init__(self, item: Any, arm: ArmContext, without_gc: bool) -> None:
        call, option = getattr(item, "callspec", None), item.config.getoption
        self.name, self.fullname = item.name, item.nodeid
        self.param: str | None = call.id if call else None
        self.params: dict[str, Any] | None = call.params if call else None
        self.options = options_of(item)
        self.options.setdefault("disable_gc", without_gc or option("benchmark_disable_gc", False))
        if (timer := option("benchmark_timer", TIMER)) != TIMER:
            self.options.setdefault("timer", timer)
        self.group = self.options.get("group")
        self.extra_info: dict[str, Any] = {}
        self.stats: Metadata | None = None
        self._arm = arm
        self.job: ImportedJob | None = None

    def _measure(
        self,
        fn: Callable[..., Any],
        args: Any,
        kwargs: Any,
        reset: Callable[[], None] | None = None,
        kind: type[ImportedJob] = ImportedJob,
    ) -> ImportedJob:
        if self.job:
            raise FixtureAlreadyUsed("the benchmark fixture can be used only once in a test")
        without_gc = bool(self.options["disable_gc"])
        self.job = job = kind(self._arm, fn, tuple(args), dict(kwargs), reset, without_gc)
        if "timer" in self.options:
            job.workload.notes.append("its own timer is not used: this is wall time")
        self._arm.serve(job)
        self.stats = Metadata(self, job.samples or job.first_calls)
        return job

    def time_test(self, test: Callable[..., Any], fixtures: dict[str, Any]) -> None:
        # pytest's own fixtures are no input, and would lead a comparison through its whole session.
        own = {n: v for n, v in fixtures.items() if type(v).__module__.startswith("_pytest")}
        inputs = {name: value for name, value in fixtures.items() if name not in own}
        # A test returns nothing, so it needs none of the calls that check an output.
        spec = dataclasses.replace(self._arm.spec, observation=None, checks_last_call=False)
        self._arm = dataclasses.replace(self._arm, spec=spec)
        self._measure(functools.partial(test, **own) if own else test, (), inputs)

    def __call__(
        self, function_to_benchmark: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return self._measure(function_to_benchmark, args, kwargs).call_for_the_test()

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
        is_single = rounds == iterations == 1 and not warmup_rounds
        if not (is_single or setup or teardown):
            return self._measure(target, args, kwargs or {}).call_for_the_test()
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

        if is_single:
            reset()
            job = self._measure(target, current[0][0], current[0][1], kind=SingleCallJob)
        else:
            job = self._measure(lambda: target(*current[0][0], **current[0][1]), (), {}, reset)
            reset()
        output = job.call_for_the_test()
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
