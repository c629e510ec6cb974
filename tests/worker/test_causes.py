"""What an inspected arm reports, from traces that are written by hand and from stand-in modules."""

import itertools
import runpy
import sys
import types
from collections import Counter

import pytest

from benchenv.worker.inspection.causes import following
from benchenv.worker.inspection.causes.places import Files, Modules, Place
from benchenv.worker.inspection.causes.torch_events import CALL, COMPILER, END, MARK, Reading, Use
from benchenv.worker.inspection.causes.watch import growth

pytestmark = pytest.mark.fast

A, B = Place("", "a.py", 1), Place("fc (Linear)", "a.py", 2)


def mark(word):
    return [{"ph": "X", "cat": "user_annotation", "name": f"{MARK}{word}"}]


def memory(address, size, device=0):
    facts = {"Addr": address, "Bytes": size, "Device Type": device}
    return [{"ph": "i", "name": "[memory]", "args": facts}]


def operator(name, *inside, **facts):
    events = list(itertools.chain(*inside))
    facts = {key.replace("_", " "): value for key, value in facts.items()}
    return [
        {"ph": "X", "cat": "cpu_op", "name": name, "dur": len(events) + 1, "args": facts},
        *events,
    ]


def read(*parts):
    """Each event starts one microsecond after the last. Torch does not write them in order."""
    events = [event | {"ts": time} for time, event in enumerate(itertools.chain(*parts))]
    return Reading(events[::-1], [A, B, COMPILER])


def test_operators_of_the_last_call_have_their_shapes_place_and_own_time():
    types = ["float", "Scalar", "TensorList"]
    addmm = operator("aten::addmm", Input_type=types, Input_Dims=[[2, 3], [], [[4], [5]]])
    reading = read(
        *(mark(CALL), operator("aten::first"), mark(END), operator("aten::reset")),
        *(mark(CALL), mark(1), operator("aten::linear", addmm, addmm), mark(END)),
    )
    inner = Use("aten::addmm", "aten::linear", B, (("float32", (2, 3)), ("", (4,)), ("", (5,))))
    outer = Use("aten::linear", "", B, ())
    assert reading.calls == {outer: 1, inner: 2}
    assert reading.seconds == pytest.approx({outer: 1e-6, inner: 2e-6})


def test_an_overload_that_calls_another_counts_once():
    reading = read(mark(CALL), mark(0), operator("aten::sort", operator("aten::sort")))
    assert reading.calls == {Use("aten::sort", "", A, ()): 1}


def test_a_backward_operator_has_the_place_of_its_forward_one():
    backward = operator(
        "autograd::engine::evaluate_function: MmBackward0",
        operator("aten::mm", memory(1, 8)),
        Sequence_number=7,
        Fwd_thread_id=1,
    )
    reading = read(mark(CALL), mark(1), operator("aten::mm", Sequence_number=7), mark(0), backward)
    assert Use("aten::mm", "MmBackward0", B, ()) in reading.calls
    assert reading.pools["tensors"].at_peak() == {("MmBackward0", B): 8}


def test_the_peak_has_what_was_alive_together_on_each_device():
    reading = read(
        *(mark(0), operator("aten::ones", operator("aten::empty", memory(1, 100)))),
        *(memory(99, -500), memory(2, 30), memory(2, -30), memory(1, 7, device=1)),
        *(mark(1), operator("aten::add", memory(2, 50)), memory(1, -100), memory(3, 60)),
    )
    assert reading.pools["tensors"].at_peak() == {("aten::ones", A): 100, ("aten::add", B): 50}
    assert reading.pools["tensors on the device"].at_peak() == {("", A): 7}


def test_only_what_the_compiler_keeps_counts():
    compiling = (mark(2), operator("aten::rand", memory(2, 900), memory(3, 5)), memory(2, -900))
    assert read(mark(0), memory(1, 10), *compiling).pools["tensors"].at_peak() == {("", A): 10}
    pool = read(mark(0), *compiling, mark(0), memory(4, 1)).pools["tensors"]
    assert pool.at_peak() == {("", COMPILER): 5, ("", A): 1}


def test_a_leak_grows_in_both_of_the_last_calls():
    held = [Counter(leak=1), Counter(leak=2, cache=9), Counter(leak=3, cache=9, once=4)]
    assert growth(held) == {"leak": 1}
    assert growth(held[1:]) == {}


@pytest.fixture
def files(tmp_path):
    spec = types.SimpleNamespace(
        import_spec=None,
        root=str(tmp_path),
        folder=str(tmp_path / "scenarios/s"),
        own_folders=[str(tmp_path / "site-packages")],
        dep_modules={"mine": str(tmp_path / "site-packages")},
    )
    return Files(spec)


def written(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("scenarios/s/scenario.py", "scenario.py"),
        ("src/model.py", "src/model.py"),
        ("site-packages/mine/net.py", "mine/net.py"),
        ("site-packages/mine_not/net.py", ""),
    ],
)
def test_the_users_files_have_names_without_the_sides_folder(files, tmp_path, path, name):
    assert files.name(written(tmp_path / path)) == name


def test_a_line_is_found_by_its_text_when_it_moves_and_differs_from_its_twin(files, tmp_path):
    old, new = written(tmp_path / "a.py", "f()\nf()"), written(tmp_path / "b.py", "\n  f()")
    assert files.place(old, 1).text == files.place(new, 2).text != files.place(old, 2).text


MODULE = """
class Module:
    _modules = {}
    def __init__(self, forward): self.forward = forward
    def _call_impl(self): return self.forward()
"""

USER = """\
def fail():
    raise ValueError
def main(Module):
    try:
        Module(fail)._call_impl()
    except ValueError:
        for _ in range(50):
            pass
    return
"""


def follow(files, tmp_path):
    library = written(tmp_path / "site-packages/torch/nn/modules/module.py", MODULE)
    module, main = (
        runpy.run_path(library)["Module"],
        runpy.run_path(written(tmp_path / "u.py", USER))["main"],
    )
    seen, tracer = [], sys.gettrace()
    follower = following.Follower(files, seen.append)
    follower.start()
    main(module)
    follower.stop()
    sys.settrace(tracer)
    return follower, [(position.line, len(position.modules)) for position in seen]


def test_the_position_returns_to_the_caller_after_an_exception(files, tmp_path):
    follower, seen = follow(files, tmp_path)
    assert seen[2:9] == [(5, 0), (5, 1), (1, 1), (2, 1), (5, 1), (5, 0), (6, 0)]
    assert ([name for _, name in follower.modules], follower.was_cut_short) == (["Module"], False)


def test_a_long_loop_is_skipped_and_the_line_after_it_is_not(files, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "MOST_STEPS", 20)
    follower, seen = follow(files, tmp_path)
    assert (follower.was_cut_short, seen[-3:]) == (True, [(9, 0), (0, 0), (0, 0)])
    assert len(seen) < 40


def test_the_layers_of_a_stack_share_a_name():
    layer, first, stranger = object(), object(), object()
    paths = [("_orig_mod.h.11.fc2", layer), ("0", first)]
    root, modules = type("Net", (), {"named_modules": lambda _: paths})(), Modules()
    names = [modules.name([root, each], "Linear") for each in (layer, first, stranger, None)]
    assert names == ["h.*.fc2 (Linear)", "Net.* (Linear)", "Linear", "Linear"]
