"""Backends that choose, for each captured graph, the fastest candidate that is right."""

import dataclasses
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...building import Built
from ...outcomes import DEVICE_FULL, Stop
from ...process import child_jobs
from ...verify import checks
from ...workload import Function, Workload
from .. import Compiled
from ..torch_compile import capture
from . import candidates
from .tuner import Choice, GraphRecord, Tuner

_CANDIDATE_TIMEOUT = 300
_MOST_NOTED = 8
_SIGNAL_DELAY = 0.5

_Tune = Callable[[Tuner, GraphRecord, Choice], Function]


def online(workload: Workload) -> Compiled:
    """Tunes in the arm's own process, once for a run."""

    def tune(tuner: Tuner, record: GraphRecord, choice: Choice) -> Function:
        winner = tuner.decide(choice)
        record.write(choice)
        return winner

    return _autotuned(workload, workload.workdir / "graphs", tune)


def offline(workload: Workload) -> Compiled:
    """Tunes each graph in a process of its own, once for a toolchain and a machine."""

    def tune(tuner: Tuner, record: GraphRecord, choice: Choice) -> Function:
        while True:
            record.write(choice)
            _tune_in_child(workload, record)
            vars(choice).update(vars(record.read()))
            if choice.winner and (winner := tuner.build_checked(choice.winner, choice)):
                return winner
            choice.winner = None

    return _autotuned(workload, _store(workload), tune)


def _store(workload: Workload) -> Path:
    return Path(workload.spec.cache, "graphs")


def _autotuned(workload: Workload, folder: Path, tune: _Tune) -> Compiled:
    candidates.chosen(workload)  # check the names now, since dynamo would obscure the error
    report: dict[str, dict[str, Any]] = {}
    notes: list[str] = []
    file = workload.workdir / "choices.json"
    is_first_round = not file.exists()

    def choose(graph: Any, inputs: list[Any]) -> Function:
        record = GraphRecord(folder, workload, graph, inputs)
        tuner = Tuner(workload, graph, inputs)
        choice = record.read()
        # A stored winner is verified again, since the code behind an operator may have changed.
        winner = tuner.build_checked(choice.winner, choice) if choice.winner else None
        facts = {"operators": record.operators, "reused": winner is not None}
        if not winner:
            choice.winner = None
            winner = tune(tuner, record, choice)
        report.setdefault(record.name, facts | dataclasses.asdict(choice))
        notes[:] = [_note(name, entry) for name, entry in report.items()][:_MOST_NOTED]
        if len(report) > _MOST_NOTED:
            notes.append("choices.json in its work folder has the rest")
        if is_first_round or not all(entry["reused"] for entry in report.values()):
            file.write_text(json.dumps(report, indent=2))
        return winner

    compiled = capture(workload, backend=candidates.self_contained(choose), dynamic=False)
    return dataclasses.replace(compiled, notes=notes)


def _note(name: str, entry: dict[str, Any]) -> str:
    times = sorted(entry["seconds"].items(), key=lambda pair: pair[1])
    rejected = entry["rejected"]
    parts = [f"{each} {seconds * 1e3:.3g} ms" for each, seconds in times if each not in rejected]
    parts += [f"{each} {why.partition(':')[0]}" for each, why in rejected.items()]
    how = "kept" if entry["reused"] else "chose"
    return f"graph {name[:6]}: {how} {entry['winner']}; {', '.join(parts)}"


def _tune_in_child(workload: Workload, record: GraphRecord) -> None:
    """Tunes in a child process. The record then has a winner, or one more rejected candidate."""
    limit = float(workload.options.get("candidate-timeout", _CANDIDATE_TIMEOUT))
    with tempfile.NamedTemporaryFile() as file:
        trying = Path(file.name)

        def is_late() -> bool:
            return bool(trying.read_bytes()) and time.time() - trying.stat().st_mtime > limit

        arguments = {"name": record.name, "trying": file.name, "facts": workload.facts}
        try:
            child_jobs.run(workload.spec, tune_graph, is_late, **arguments)
        except Stop as stop:
            is_crowded = DEVICE_FULL in stop.codes and not workload.spec.runs_alone
            culprit = trying.read_text().strip()
            if culprit in ("", "eager") or is_crowded:
                raise stop.reworded(f"tuning graph {record.name[:6]}: {stop.reason}") from None
            time.sleep(_SIGNAL_DELAY)  # if the whole job is being ended, no candidate is at fault
            choice = record.read()
            choice.rejected[culprit] = f"{stop.status}: {stop.reason}"
            record.write(choice)


def tune_graph(built: Built, name: str, trying: str, facts: dict[str, Any]) -> None:
    """Runs in a child job: captures the graph again and tunes it. `trying` names the candidate."""
    workload, mark, tuned = built.workload, os.open(trying, os.O_WRONLY), []
    vars(workload).update(facts)

    def on_trying(candidate: str) -> None:
        os.pwrite(mark, candidate.ljust(500).encode(), 0)

    def tune_if_wanted(graph: Any, inputs: list[Any]) -> Any:
        record = GraphRecord(_store(workload), workload, graph, inputs)
        if record.name == name:
            tuner = Tuner(workload, graph, inputs, on_trying)
            choice = record.read()
            tuner.decide(choice)
            record.write(choice)
            on_trying("eager")
            tuned.append(name)
        return graph.forward

    backend = candidates.self_contained(tune_if_wanted)
    call = workload.bind(capture(workload, backend=backend, dynamic=False).fn)
    for _ in range(checks.CALLS):
        built.start_call()
        call()
        if tuned:
            return
    raise Stop("failed", "the scenario did not capture the same graph when it was built again")
