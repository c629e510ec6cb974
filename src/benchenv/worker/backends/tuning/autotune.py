"""Backends that choose, for each captured graph, the fastest candidate that is right."""

from __future__ import annotations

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
from ..capture import capture
from . import candidates
from .contest import Choice, Contest
from .graphs import GraphRecord
from .rewrites import self_contained

_CANDIDATE_TIMEOUT = 300
_MOST_NOTED = 8
_SIGNAL_SPREAD = 0.5

_Tune = Callable[[Contest, GraphRecord, Choice], Function]


def online(workload: Workload) -> Compiled:
    """Tunes in the arm's own process, once for a run."""

    def tune(contest: Contest, record: GraphRecord, choice: Choice) -> Function:
        winner = contest.decide(choice)
        record.write(choice)
        return winner

    return _autotuned(workload, workload.workdir / "graphs", tune)


def offline(workload: Workload) -> Compiled:
    """Tunes each graph in a process of its own, once for a toolchain and a machine."""

    def tune(contest: Contest, record: GraphRecord, choice: Choice) -> Function:
        while True:
            record.write(choice)
            _tune_elsewhere(workload, record)
            vars(choice).update(vars(record.read()))
            if choice.winner and (winner := contest.admit(choice.winner, choice)):
                return winner
            choice.winner = None

    return _autotuned(workload, _store(workload), tune)


def _store(workload: Workload) -> Path:
    return Path(workload.spec.cache, "graphs")


def _autotuned(workload: Workload, folder: Path, tune: _Tune) -> Compiled:
    candidates.chosen(workload)  # a mistake in them is clearer from here than from inside dynamo
    report: dict[str, dict[str, Any]] = {}
    notes: list[str] = []
    is_first_round = not (file := workload.workdir / "choices.json").exists()

    def choose(graph: Any, inputs: list[Any]) -> Function:
        record, contest = (
            GraphRecord(folder, workload, graph, inputs),
            Contest(workload, graph, inputs),
        )
        choice = record.read()
        # A stored winner is verified again, since the code behind an operator may have changed.
        winner = contest.admit(choice.winner, choice) if choice.winner else None
        facts = {"operators": record.operators, "reused": winner is not None}
        if not winner:
            choice.winner = None
            winner = tune(contest, record, choice)
        report.setdefault(record.name, facts | dataclasses.asdict(choice))
        notes[:] = [_note(name, entry) for name, entry in report.items()][:_MOST_NOTED]
        notes.extend(["choices.json in its work folder has the rest"] * (len(report) > _MOST_NOTED))
        if is_first_round or not all(entry["reused"] for entry in report.values()):
            file.write_text(json.dumps(report, indent=2))
        return winner

    return dataclasses.replace(
        capture(workload, backend=self_contained(choose), dynamic=False), notes=notes
    )


def _note(name: str, entry: dict[str, Any]) -> str:
    times = sorted(entry["seconds"].items(), key=lambda pair: pair[1])
    parts = [
        f"{who} {seconds * 1e3:.3g} ms" for who, seconds in times if who not in entry["rejected"]
    ]
    parts += [f"{who} {why.partition(':')[0]}" for who, why in entry["rejected"].items()]
    how = "kept" if entry["reused"] else "chose"
    return f"graph {name[:6]}: {how} {entry['winner']}; {', '.join(parts)}"


def _tune_elsewhere(workload: Workload, record: GraphRecord) -> None:
    """Ends with a winner in the record, or with one more rejected candidate."""
    limit = float(workload.options.get("candidate-timeout", _CANDIDATE_TIMEOUT))
    with tempfile.NamedTemporaryFile() as file:
        trying = Path(file.name)

        def is_late() -> bool:
            return bool(trying.read_bytes()) and time.time() - trying.stat().st_mtime > limit

        try:
            child_jobs.run(
                workload.spec,
                tune_graph,
                is_late,
                name=record.name,
                trying=file.name,
                facts=workload.facts,
            )
        except Stop as stop:
            is_crowded = DEVICE_FULL in stop.codes and not workload.spec.is_solitary
            if (culprit := trying.read_text().strip()) in ("", "eager") or is_crowded:
                raise stop.reworded(f"tuning graph {record.name[:6]}: {stop.reason}") from None
            time.sleep(_SIGNAL_SPREAD)  # if the whole job is being ended, no candidate is at fault
            choice = record.read()
            choice.rejected[culprit] = f"{stop.status}: {stop.reason}"
            record.write(choice)


def tune_graph(built: Built, name: str, trying: str, facts: dict[str, Any]) -> None:
    """Runs in a child job, which gets the graph as the arm did, with real inputs."""
    workload, mark, tuned = built.workload, os.open(trying, os.O_WRONLY), []
    vars(workload).update(facts)

    def on_trying(candidate: str) -> None:
        os.pwrite(mark, candidate.ljust(500).encode(), 0)

    def look(graph: Any, inputs: list[Any]) -> Any:
        if (record := GraphRecord(_store(workload), workload, graph, inputs)).name == name:
            Contest(workload, graph, inputs, on_trying).decide(choice := record.read())
            record.write(choice)
            on_trying("eager")
            tuned.append(name)
        return graph.forward

    call = workload.bind(capture(workload, backend=self_contained(look), dynamic=False).fn)
    for _ in range(checks.CALLS):
        built.start_call()
        call()
        if tuned:
            return
    raise Stop("failed", "the scenario did not capture the same graph when it was built again")
