import msgspec
import pytest

from benchenv.cli.parser import parse
from benchenv.errors import UsageError
from benchenv.model.request import Request, Search
from benchenv.store import requests
from benchenv.workflows.requests import contradictions

pytestmark = pytest.mark.fast

COMMAND_LINES = [
    "run",
    "run s -t a -t b -b Inductor_Dynamic --only x --only=y[n=1] --against git:main --strict",
    "run --timeout 1m30s --threshold 5% --rounds 4 --time 20ms --batch 8 --compile-batch 2 s",
    "run --quick --cold --locked --offline --allow-skip --flush-l2 --shard 2/3 --interpreter p",
    "run --jobs 2 --slurm 4 --resume r --out r --allow-undecided --tracked-only",
    "baseline s --name before",
    "reproduce some/run --offline",
    "bisect mlp --package Torch_Vision --good 1 --bad 2 --suite s -t a -b ts --rounds 3 --json",
    "bisect --git --good v1 --bad HEAD mlp",
]


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_a_command_line_of_format_1_gives_the_request_that_it_gives_today(line):
    today, then = parse(line.split()), requests.restored(None, line.split())
    assert then.flags() == today.request.flags()
    if today.request.command == "bisect":
        assert requests.restored_search(None, line.split()) == today.others["search"]


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_a_stored_request_is_read_as_it_was_written(line):
    request = parse(line.split()).request
    read = msgspec.json.decode(msgspec.json.encode(requests.storable(request)), type=Request)
    assert requests.restored(read, ["not", "read"]).flags() == request.flags()
    assert contradictions(request, read) == []


def test_flags_are_compared_by_value():
    stored = parse(["run", "--timeout", "60", "-t", "a"]).request
    assert contradictions(parse(["run", "--timeout=1m", "--offline"]).request, stored) == []
    assert contradictions(parse(["run", "--timeout=2m", "-t", "b"]).request, stored) == [
        "-t",
        "--timeout",
    ]


def test_a_stored_request_holds_no_login():
    word = "https://me:hunter2pass@host/x"
    request = Request(only=[word], against=f"git:{word}", toolchains=[word])
    stored = requests.storable(request), requests.without_secrets(Search(good=word))
    assert b"hunter2pass" not in msgspec.json.encode(stored)


def test_a_damaged_command_line_is_named():
    with pytest.raises(UsageError, match="stored command line is damaged"):
        requests.restored(None, ["run", "--rounds", "many"])
