"""Lets runs share an environment, and keeps any from changing one that another uses."""

import contextlib
import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager

from benchenv.config.project import Project
from benchenv.environments.workshop import Workshop
from benchenv.errors import UsageError
from benchenv.files import ignored_folder, slug


@contextlib.contextmanager
def _held(shop: Workshop, name: str, purpose: str, mode: int) -> Iterator[None]:
    """An advisory lock, which the system lifts however its holder ends."""
    path = ignored_folder(shop.project.home) / "in-use" / f"{slug(name)}.{purpose}"
    path.parent.mkdir(exist_ok=True)
    with path.open("a+") as file:

        def acquire() -> bool:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, mode | fcntl.LOCK_NB)
                return True
            return False

        if not acquire():
            shop.say(f"{name}: waiting for another run to finish with it")
            shop.reactor.wait(acquire)
        yield


def exclusive(shop: Workshop, name: str, purpose: str = "use") -> AbstractContextManager[None]:
    return _held(shop, name, purpose, fcntl.LOCK_EX)


def shared(shop: Workshop, name: str) -> AbstractContextManager[None]:
    return _held(shop, name, "use", fcntl.LOCK_SH)


@contextlib.contextmanager
def everything(project: Project) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        for path in sorted(project.home.glob("in-use/*")):
            try:
                fcntl.flock(held.enter_context(path.open("a+")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(
                    f"a run is using {path.stem}; try again when it has ended"
                ) from None
        yield
