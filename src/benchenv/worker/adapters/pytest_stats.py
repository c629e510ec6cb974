"""`benchmark.stats`: this round's figures, in the form that pytest-benchmark gives them."""

import statistics
from typing import Any

_OF_THE_TEST = ("group", "name", "fullname", "params", "param", "extra_info", "options")


class Stats:
    def __init__(self, data: list[float]) -> None:
        self.min, self.max, self.rounds, self.total = min(data), max(data), len(data), sum(data)
        self.mean, self.median = statistics.fmean(data), statistics.median(data)
        self.stddev = statistics.stdev(data) if len(data) > 1 else 0.0
        at_least_two = data * 2 if len(data) == 1 else data
        self.q1, _, self.q3 = statistics.quantiles(at_least_two, method="inclusive")
        self.iqr, self.ops = self.q3 - self.q1, 1 / (self.mean or 1e-12)
        low, high = self.q1 - 1.5 * self.iqr, self.q3 + 1.5 * self.iqr
        usual = [each for each in data if low <= each <= high] or data
        self.ld15iqr, self.hd15iqr = min(usual), max(usual)
        self.iqr_outliers = len(data) - len(usual)
        self.stddev_outliers = sum(abs(each - self.mean) > self.stddev for each in data)
        self.outliers = f"{self.stddev_outliers};{self.iqr_outliers}"
        self.fields = tuple(vars(self))
        self.data, self.sorted_data = data, sorted(data)

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields}


class Metadata:
    iterations = 1
    has_error = False

    def __init__(self, fixture: Any, data: list[float]) -> None:
        self.fixture, self.stats = fixture, Stats(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("fixture" if name in _OF_THE_TEST else "stats"), name)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key, default)

    def as_dict(
        self, include_data: bool = True, flat: bool = False, stats: bool = True, **_: Any
    ) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in _OF_THE_TEST}
        figures = self.stats.as_dict() | {"iterations": self.iterations}
        if include_data:
            figures["data"] = self.stats.data
        if stats:
            found |= figures if flat else {"stats": figures}
        return found
