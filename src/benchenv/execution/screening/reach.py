"""Finds the user's code that a case could run in a later call, by the names that it mentions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from benchenv.execution.screening.definitions import Code, SourceFile

# With these, code can call a loaded function that it does not name.
LOOKUPS = {
    *("getattr", "__getattribute__", "attrgetter", "methodcaller", "getmembers", "locate"),
    *("vars", "globals", "__dict__", "__globals__", "f_globals", "modules", "__subclasses__"),
}
# With these, code can run any text or file.
EVALUATORS = {"eval", "exec", "__code__", "run_path", "run_module"}
_READERS = {"open", "read_text", "read_bytes", "loadtxt", "fromfile"}
_LOADERS = {
    "*",  # as in `from package import *`, which may load any of its modules
    *("__import__", "import_module", "exec_module", "reload", "resolve_name", "instantiate"),
    *("load", "loads", "getsource"),
    *("subprocess", "Popen", "check_call", "check_output", "system", "popen", "fork", "spawn"),
    *("multiprocessing", "Process", "Pool", "ProcessPoolExecutor"),
}


class Reach:
    def __init__(self, loaded: Sequence[SourceFile]) -> None:
        self._named: dict[str, list[Code]] = defaultdict(list)
        for file in loaded:
            for code in file.definitions:
                self._named[code.name].append(code)

    def by_name(self, roots: Iterable[Code]) -> list[Code]:
        """The roots, and every definition that they mention, directly or through others."""
        found, followed = dict.fromkeys(roots), set[str]()
        pending = list(found)
        while pending:
            code = pending.pop()
            for name in sorted((code.names | code.words) - followed):
                followed.add(name)
                new = [each for each in self._named.get(name, ()) if each not in found]
                found |= dict.fromkeys(new)
                pending += new
        return list(found)

    def everything(self) -> list[Code]:
        return [code for codes in self._named.values() for code in codes]


def ways_out(code: Code, has_other_text: bool) -> list[str]:
    """The names by which it could load or start something that the trace has not seen."""
    # Other changed data keeps every case, so reading matters only for prose and for sources.
    may_read = has_other_text or "__file__" in code.names or "py" in code.words
    return sorted(code.names & (EVALUATORS | _LOADERS | (_READERS if may_read else set())))
