"""Calls a package's build backend, such as setuptools."""

import contextlib
import dataclasses
import importlib.metadata
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import pyproject_hooks

from benchenv.environments.deps import dep_sources
from benchenv.environments.deps.dep_sources import DepSource
from benchenv.errors import ProvisionError


@dataclasses.dataclass(frozen=True)
class BuildBackend:
    """Each method raises ProvisionError if the backend fails."""

    source: DepSource
    copy: Path  # of the dep's sources
    python: Path
    run: Callable[[Sequence[str], Mapping[str, str]], None]  # a command, with more variables

    @contextlib.contextmanager
    def _hooks(self) -> Iterator[pyproject_hooks.BuildBackendHookCaller]:
        def run(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            self.run(cmd, extra_environ or {})

        source = self.source
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the backend's own, which are passed on to us
                yield pyproject_hooks.BuildBackendHookCaller(
                    str(self.copy), source.backend, source.backend_path, run, str(self.python)
                )
        except pyproject_hooks.BackendUnavailable as error:
            cause = (error.traceback.strip() or str(error)).splitlines()[-1]
            raise ProvisionError(
                f"cannot build {source.dep.name}: its build backend {source.backend} cannot be "
                f"imported ({cause}); correct build-system in its pyproject.toml"
            ) from None
        except (ValueError, TypeError, FileNotFoundError) as error:
            cause = str(error).partition("\n")[0]
            raise ProvisionError(
                f"cannot build {source.dep.name}: its build backend {source.backend} gave no "
                f"usable answer ({cause}); check that pip can install it"
            ) from None

    def asked_for(self) -> tuple[str, ...]:
        """Returns what the backend needs in addition to `build-system.requires`."""
        with self._hooks() as hooks:
            lines = dep_sources.for_building(hooks.get_requires_for_build_wheel())
        return tuple(line for line in lines if line not in self.source.to_build)

    def to_run(self, python_version: str) -> tuple[str, ...] | None:
        """Returns what the package requires, or None if only a whole build would tell."""
        with tempfile.TemporaryDirectory(prefix="benchenv-") as scratch, self._hooks() as hooks:
            try:
                name = hooks.prepare_metadata_for_build_wheel(scratch, _allow_fallback=False)
            except pyproject_hooks.HookMissing:
                return None
            lines = importlib.metadata.Distribution.at(Path(scratch, name)).requires
            return dep_sources.applicable(lines or (), self.source.dep.extras, python_version)

    def build_wheel(self, folder: Path) -> Path:
        with self._hooks() as hooks:
            wheel = folder / hooks.build_wheel(str(folder))
            wheel.stat()
        return wheel
