import pytest

from support.projects import claiming

TWO = 'toolchains.a.env.SIDE = "a"\ntoolchains.b.env.SIDE = "b"\n'
BOTH = ("-t", "a", "-t", "b")
ON_B = "(os.environ['SIDE'] == 'b')"


def comparisons(ran):
    return {found["case"]: found for found in ran.json["comparisons"]}


def test_only_undecided_cases_take_more_rounds_and_the_report_says_what_would_settle_them(project):
    project.configure(TWO + "max-rounds = 5\ntime = 0.001")
    project.scenario("steady", None, claiming(1.0))
    odd_round = "int(os.environ['PYTHONHASHSEED']) % 2"
    project.scenario("noisy", None, claiming(f"1 + {ON_B} * ({odd_round} - 0.5) / 10"))
    ran = project.run(*BOTH, flags=())
    steady, noisy = (comparisons(ran)[name] for name in ("steady", "noisy"))
    assert (steady["rounds"], steady["verdict"]) == (3, "same")
    assert (noisy["rounds"], noisy["verdict"]) == (5, "inconclusive")
    assert "inconclusive after 5 rounds: max-rounds = " in ran.stdout
    project.run(*BOTH, "--strict", "--only", "noisy", expect=3)


def test_without_interleaving_one_arm_is_alive_at_a_time_and_the_sides_swap_places(project):
    project.configure(TWO)
    project.scenario(
        "s",
        """
        import fcntl, os

        def build(ctx):
            global held
            held = open("alive", "a")
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            print(os.environ["SIDE"], end="", file=held, flush=True)
            return int
        """,
        "interleave = false",
    )
    found = comparisons(project.run(*BOTH, "--threshold", "900%", flags=("--rounds", "4")))["s"]
    assert (project.root / "scenarios/s/alive").read_text() == "abbaabba"
    assert found["rounds"] == 4
    assert found["low"] < found["ratio"] < found["high"]


def test_outputs_are_compared_across_sides(project):
    project.configure(TWO)
    outputs = {
        "same": "[1.0, 2.0]",
        "drift": f"[1.0, 2.0 + {ON_B} * 2e-4]",
        "other": f"[0] * (1 + {ON_B})",
    }
    for name, output in outputs.items():
        project.scenario(name, f"import os\ndef build(ctx):\n    return lambda: {output}")
    project.scenario("inputs", f"import os\ndef build(ctx):\n    return float, ({ON_B},)")
    ran = project.run(*BOTH, expect=3)
    assert {name: found["outputs"]["state"] for name, found in comparisons(ran).items()} == {
        "same": "identical",
        "drift": "drifted",
        "other": "changed",
        "inputs": "other inputs",
    }
    assert "drift eager on b by 1.0e-04" in ran.stdout


def test_peak_memory_is_listed_for_both_sides(project):
    project.configure(TWO)
    project.scenario(
        "s", f"import os\ndef build(ctx):\n    return lambda: len(b'x' * {ON_B} * 10**8) < 0"
    )
    memory = comparisons(project.run(*BOTH))["s"]["peak_memory"]
    assert 0.9e8 < memory["candidate"] - memory["reference"] < 1.1e8


@pytest.mark.slow
def test_sides_with_real_torch_compare_weights_outputs_and_like_compile_times(torch_project):
    project = torch_project
    code = """
        import torch

        def build(ctx):
            model = torch.nn.Linear(8, 8)
            model.register_forward_hook(lambda module, inputs, output: output * {})
            return model, (torch.randn(2, 8),)
        """
    project.configure(project.toolchain)
    project.scenario("drifting", code.format(1))
    only = ("--only", "drifting")
    saved = project.run(*only, "-b", "inductor", "--name", "drift", command="baseline")
    assert "warning" not in saved.stdout
    project.scenario("drifting", code.format(1.00005))
    flags = ("--against", "baseline:drift", "-b", "inductor", "--threshold", "900%")
    ran = project.run(*only, *flags, flags=("--rounds", "2", "--time", "0.005"))
    eager, inductor = (found for found in ran.json["comparisons"] if found["gates"])
    for found in (eager, inductor):
        assert found["outputs"]["state"] == "drifted"
        assert 4e-5 < found["outputs"]["drift"] < 6e-5
    assert inductor["compile_time"]["cache"] in ("cold", "warm")
