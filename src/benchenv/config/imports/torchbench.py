"""Finds the models in a checkout of TorchBench, without running any of its code."""

import dataclasses
import fnmatch
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchenv.config.scenarios import Scenario

KIND = "torchbench"
MODELS = Path("torchbenchmark", "models")
OWN_BATCH = 0  # as a case's batch: the model chooses it
_MODES = {"eval": "inference", "train": "step"}  # TorchBench's train calls backward by itself


@dataclasses.dataclass(frozen=True)
class Model:
    name: str  # of its cases, without their parameters
    checkout: Path
    folder: Path

    def scenarios(self) -> Iterator[Scenario]:
        """One for eval and one for train, since their modes differ."""
        for test, mode in _MODES.items():
            yield Scenario(
                self.name,
                self.folder,
                tags=(KIND,),
                batch=OWN_BATCH,
                static_batch=True,
                mode=mode,
                cases=({"test": test},),
                checkout=self.checkout,
            )


def names_in(checkout: Path) -> list[str]:
    return sorted(file.parent.name for file in (checkout / MODELS).glob("*/__init__.py"))


def matching(names: Sequence[str], pattern: str) -> list[str]:
    """Case does not count, as in TorchBench's own commands."""
    return [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]


def models_in(checkouts: Sequence[Path], patterns: Sequence[str]) -> Iterator[Model]:
    for number, checkout in enumerate(checkouts, 1):
        prefix, names = f"{KIND}-{number}" if number > 1 else KIND, names_in(checkout)
        chosen = {name for pattern in patterns or ["*"] for name in matching(names, pattern)}
        for name in sorted(chosen):
            yield Model(f"{prefix}.{name}", checkout, checkout / MODELS / name)
