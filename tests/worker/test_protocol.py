import random

import pytest

from benchenv.worker import protocol
from benchenv.worker.outcomes import DEVICE_FULL, Stop

pytestmark = pytest.mark.fast


def test_a_message_arrives_with_its_type_and_fields():
    sent = protocol.Block(0.5, 2.0, pinned=True, peak=7, has_children=True)
    assert protocol.decode(sent.encode()) == sent
    assert type(protocol.decode(protocol.Finish().encode())) is protocol.Finish


def test_a_failure_keeps_its_codes_and_modules():
    stop = Stop("failed", "line\nbreak \udc80", [DEVICE_FULL], ["a.py"])
    assert vars(protocol.decode(protocol.Failed.of(stop).encode()).as_stop()) == vars(stop)


def test_a_damaged_line_is_a_message_or_a_value_error():
    rng, line, refused = random.Random(0), protocol.Ready(1.0, None).encode(), 0
    for _ in range(3000):
        damaged = bytearray(line)
        damaged[rng.randrange(len(line))] = rng.randrange(256)
        try:
            assert isinstance(protocol.decode(bytes(damaged)), protocol.Ready)
        except ValueError:
            refused += 1
    assert refused > 2000


@pytest.mark.parametrize("line", [b"{}", b"3", b'["Block", {}]', b"[[], {}]", b'["Block", 3]'])
def test_json_that_is_no_message_is_refused(line):
    with pytest.raises(ValueError, match=r"message|unpack"):
        protocol.decode(line)


def test_the_description_names_every_message():
    kinds = [name for name, kind in vars(protocol).items() if isinstance(kind, type)]
    messages = {name for name in kinds if issubclass(getattr(protocol, name), protocol.Message)}
    assert {name for name in messages if name not in protocol.__doc__} == {"Message", "Answer"}
