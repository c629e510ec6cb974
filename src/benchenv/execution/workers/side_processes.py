"""The processes that start one side's arms in a round: its parent and its collectors."""

from benchenv.execution.sides import SideSetup
from benchenv.execution.workers.collectors import Collector
from benchenv.execution.workers.parents import Interpreter, Parent
from benchenv.execution.workers.specs import can_fork, forks
from benchenv.planning.cases import PlannedCase
from benchenv.processes.supervised import Command
from benchenv.processes.traces import Trace
from benchenv.worker import protocol
from benchenv.worker.outcomes import Stop

# The first import of torch compiles it, perhaps on a network disk, whatever a scenario's limit is.
_LEAST_IMPORT_TIMEOUT = 120
_LEAST_COLLECTION_TIMEOUT = 30


class SideProcesses:
    def __init__(self, setup: SideSetup) -> None:
        self.setup = setup
        self.cases = setup.plan.cases  # those that the next parent will start
        self.parent: Interpreter | None = None
        self.traces: dict[str, Trace] = {}  # of the traced collectors, by import
        self._collectors: dict[tuple[str, bool], Collector] = {}  # by import, and whether traced
        self._may_preload = True

    def open(self, round_number: int) -> None:
        """Starts a parent for this round unless one is alive. It does not wait for the parent."""
        setup = self.setup
        if setup.broken or (self.parent and self.parent.is_alive()):
            return
        self.close()
        # OpenBLAS starts its threads when it is loaded, and a parent must have none.
        variables = setup.variables(blas_threads=1) | {"PYTHONHASHSEED": str(round_number)}
        python = Command([setup.python], setup.project.root, variables)
        title = f"round {round_number}"
        self.parent = Interpreter(setup.loop, python, setup.log("parent"), title, self._imports())

    def _imports(self) -> protocol.Import:
        setup, plan = self.setup, self.setup.plan
        is_forked = any(forks(planned.on(setup.side), plan) for planned in self.cases)
        if not (setup.environment.inventory.has_torch and is_forked):
            return protocol.Import([], [])
        preloads = ["numpy.random"]
        # Some of these start the GPU as they load, and a fork cannot use it after that.
        if not plan.device.is_accelerator:
            for backend in plan.backends:
                preloads += setup.project.backends[backend].preloads
        return protocol.Import(["torch"], preloads if self._may_preload else [])

    def await_parent(self, round_number: int) -> None:
        """Waits until the parent has imported torch. If it cannot, the side is marked as broken."""
        parent, plan = self.parent, self.setup.plan
        if not parent or self.setup.broken:
            return
        try:
            usual = max(plan.timeout, _LEAST_IMPORT_TIMEOUT)
            parent.await_imports(plan.project.import_timeout or usual)
        except Stop as stop:
            self.close()
            if parent.has_imported and self._may_preload:
                self._may_preload = False  # so that only the arms that need the bad module fail
                self.open(round_number)
                self.await_parent(round_number)
            else:
                self.setup.mark_broken(stop, parent.log.path)

    def collector(self, origin: str, is_traced: bool = False) -> Collector:
        """This round's collector of an import, which is started if necessary. Raises Stop."""
        setup, plan, known = self.setup, self.setup.plan, self._collectors.get((origin, is_traced))
        if known and known.is_alive():
            return known
        if known:
            self._collectors.pop((origin, is_traced)).close()
        assert self.parent
        if is_traced:
            self.close_traced_collector(origin)
            self.traces[origin] = setup.new_trace(origin)
        variables = None if can_fork(plan) else setup.variables()
        made = Collector(setup.loop, self.parent, setup.log(origin), variables)
        self._collectors[origin, is_traced] = made
        timeout = plan.project.import_timeout or max(plan.timeout, _LEAST_COLLECTION_TIMEOUT)
        made.collect(setup.import_spec(origin), timeout, self.traces[origin] if is_traced else None)
        return made

    def close_traced_collector(self, origin: str) -> None:
        if collector := self._collectors.pop((origin, True), None):
            collector.close()
        if trace := self.traces.pop(origin, None):
            trace.close()

    def parent_of(self, planned: PlannedCase, is_traced: bool) -> Parent:
        assert self.parent
        if planned.case.origin and forks(planned, self.setup.plan):
            return self.collector(planned.case.origin, is_traced)
        return self.parent

    def close(self) -> None:
        while self._collectors:
            self._collectors.popitem()[1].close()
        if self.parent:
            self.parent.close()
            self.parent = None
        for trace in self.traces.values():
            trace.close()
