"""However a project is laid out, a slowdown is seen or the run stops, and no change passes."""

import os
import re
import shutil

import pytest

from support.layouts import LAYOUTS, ROOT, absolute_import, ignored_data, ignored_module, own_code
from support.projects import eventually, reporting, seen

HEAD = ("--against", "git:HEAD", "--threshold", "50%", "--time", "0.02")


@pytest.mark.parametrize("name", LAYOUTS)
def test_three_times_slower_never_passes_and_unchanged_does(project, name):
    if name == "large_file_storage" and not shutil.which("git-lfs"):
        pytest.skip("this machine has no git-lfs")
    write, reason = LAYOUTS[name]
    flags = write(project, 2) or ()
    project.benchenv("lock")
    project.commit()
    project.write("README.md", "A change to the docs.")
    project.git("add", "README.md")
    unchanged = project.run(*flags, *HEAD, flags=("--rounds", "1"))
    assert [found["gates"] for found in unchanged.json["comparisons"]] == [True]
    flags = write(project, 6) or ()
    rounds = ("--rounds", "1" if reason else "5")
    ran = project.run(*flags, *HEAD, flags=rounds, expect=5 if reason else 3)
    assert (reason or "1 slower") in ran.stdout.splitlines()[-1]
    if not reason:
        (found,) = ran.json["comparisons"]
        assert found["verdict"] == "slower"


def test_an_edit_within_a_second_of_the_last_is_not_hidden_by_bytecode(project):
    project.scenario("s", reporting("lib.VALUE", f"{ROOT}import lib"))
    for value, fraction in ((1, 0.1), (2, 0.9)):
        os.utime(project.write("lib.py", f"VALUE = {value}"), (0, 1e9 + fraction))
        assert seen(project.run()) == {"working": value}
        (bytecode,) = project.root.glob("__pycache__/lib.*")
        os.utime(bytecode, (0, 1e9 + 0.5))


def test_shards_and_their_merge_keep_a_missing_verdict(project):
    absolute_import(project, 2)
    project.scenario("t", own_code(2))
    project.commit()
    absolute_import(project, 6)
    first = project.run(*HEAD, "--shard", "1/2", expect=5)
    second = project.run(*HEAD, "--shard", "2/2")
    merged = project.benchenv("merge", first.folder, second.folder, expect=5)
    assert "no verdict for s: incomparable" in merged.stdout.splitlines()[-1]


def test_a_run_is_reproduced_and_bisected_with_its_ignored_data(project):
    ignored_data(project, 2)
    good = project.commit()
    project.run(project.run(*HEAD).folder, command="reproduce", flags=())
    project.write("lib.py", "raise ValueError")
    bad = project.commit()
    found = project.benchenv("bisect", "s", "--git", "--good", good, "--bad", bad, "--rounds", "2")
    assert f"first bad: commit {bad[:10]}" in found.stdout


def test_a_link_to_one_file_does_not_keep_the_reference_from_generating_its_neighbour(project):
    project.scenario("a", "open('../../cache/data').close()\n" + own_code(2))
    project.write("cache/data", "")
    project.write(".gitignore", "cache/")
    code = "import os\nif not os.path.exists(F := '../../cache/made'): open(F, 'w').write('{}')"
    project.scenario("s", reporting("int(open(F).read())", code.format(1)))
    project.commit()
    project.scenario("s", reporting("int(open(F).read())", code.format(2)))
    assert seen(project.run(*HEAD)) == {"git": 1, "working": 2}
    assert (project.root / "cache/made").read_text() == "2"


@pytest.mark.parametrize("size", [10, 600_000_000])
def test_the_reference_side_never_writes_to_a_file_that_it_was_lent(project, size):
    project.write(".gitignore", "data/")
    with (database := project.write("data/db", "mine")).open("a") as file:
        file.truncate(size)
    labels = project.write("data/labels", "mine")
    read = "open('../../data/db').close()\n"
    write = "for name in ('db', 'labels'): open(f'../../data/{name}', 'r+').write('lost')\n"
    project.scenario("s", reporting(1, read + write))
    project.commit()
    project.scenario("s", reporting(1, read))
    project.run(*HEAD)
    for path in (database, labels):
        with path.open() as file:
            assert file.read(4) == "mine"


def test_an_unrelated_change_passes_beside_an_ignored_module(project):
    ignored_module(project, 2)
    project.write("tools.py", "")
    project.commit()
    for name in ("tools.py", "NOTES.txt", "scratch.py"):
        project.write(name, "# unrelated")
    assert len(project.run(*HEAD).json["comparisons"]) == 1


def test_a_resumed_run_lends_ignored_data_again(project, tmp_path):
    ignored_data(project, 2)
    mark = tmp_path / "stuck"
    hang = f"if not os.path.exists({str(mark)!r}): open({str(mark)!r}, 'w'); time.sleep(600)"
    project.scenario("z", f"import os, time\n{hang}\ndef build(ctx): return int")
    project.commit()
    folder = project.new_folder()
    process = project.start("benchenv", "run", *HEAD, "--rounds", "2", "--out", folder)
    eventually(mark.exists)
    process.terminate()
    project.finish(process, expect=130)
    assert [found["rounds"] for found in project.resume(folder).json["comparisons"]] == [2, 2]


def test_only_an_untimed_process_is_traced(project):
    project.scenario(
        "s",
        """
        import re

        def build(ctx):
            print(re.search(r"Seccomp_filters:\\s*(\\d+)", open("/proc/self/status").read())[1])
            return int
        """,
    )
    commit = project.commit()
    log = project.run(*HEAD).log("s", source=f"git:{commit}")
    traced, timed = map(int, re.fullmatch(r"=== trace\n(\d+)\n=== round 1\n(\d+)\n", log).groups())
    assert traced == timed + 1
