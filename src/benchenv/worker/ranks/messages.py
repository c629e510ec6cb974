"""The messages that only an arm with ranks has.

To the host, the *leader* is the arm. It passes each message of protocol.py on to all ranks, and
answers once all have. Besides:

host and leader    > Locate   < Located    When the arm has passed its time limit.
leader and rank    < Agree    > Agree      At any time before an answer.
leader and node    < Joined   > Spec       Only under srun. After that, what the leader sends is
                   < FromRank   > Signal   for all ranks of the node.
"""

from dataclasses import dataclass
from typing import Any

from ..protocol import Message


@dataclass
class Agree(Message):
    value: Any


class Locate(Message):
    """Asks where the ranks are."""


@dataclass
class Located(Message):
    text: str  # from a node: one rank's stack. From the leader: the words for the reason


@dataclass
class Joined(Message):
    node: int
    key: str  # shows that the leader's srun started it


@dataclass
class FromRank(Message):
    rank: int
    line: str  # a message


@dataclass
class Signal(Message):
    number: int
