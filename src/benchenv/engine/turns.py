"""The arms of a case take turns, so that whatever disturbs the machine disturbs them alike."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from benchenv.engine.arms import LiveArm
from benchenv.results.records import Arm, Settings
from benchenv.worker.channel import Message
from benchenv.worker.outcomes import Stop

T = TypeVar("T")

# A shared machine's speed changes within tens of milliseconds, so a turn must be shorter.
BLOCK_SECONDS = 0.002
_SHORTEST = 1e-12  # a clock too coarse for a block reads 0, which no ratio survives


@dataclasses.dataclass
class Player:
    arm: Arm
    live: LiveArm
    ready: Message
    calls: int = 1
    blocks: list[float] = dataclasses.field(default_factory=list)
    spent: float = 0.0
    pinned: bool = True


Turns = Callable[[list[Player], Callable[[Player, Stop], None]], list[Player]]


def balanced_orders(items: Sequence[T], rng: random.Random) -> Iterator[list[T]]:
    """Random orders in which, over each len(items) turns, every item takes every place once."""
    while True:
        base = rng.sample(items, len(items))
        for shift in rng.sample(range(len(base)), len(base)):
            yield base[shift:] + base[:shift]


def take_turns(
    players: list[Player],
    settings: Settings,
    rng: random.Random,
    on_stop: Callable[[Player, Stop], None],
    between_turns: Callable[[], None],
) -> list[Player]:
    """Times blocks until every arm has had its share. Returns the arms that lasted."""
    players = list(players)
    _size_blocks(players, settings)
    orders = balanced_orders(list(players), rng)
    for turn in itertools.count():
        # A command's calls cannot be multiplied to match, so the slowest sets the pace.
        spent = [player.spent for player in players]
        enough = not spent or min(spent) >= settings.time or max(spent) >= 4 * settings.time
        if not players or (enough and turn >= settings.min_blocks):
            break
        for player in next(orders):
            if not any(player is other for other in players):
                continue
            try:
                _play(player, others=len(players) - 1)
            except Stop as stop:
                players = [other for other in players if other is not player]
                on_stop(player, stop)
        between_turns()
    return players


def _size_blocks(players: list[Player], settings: Settings) -> None:
    """Gives all arms blocks of about one length, so that they need equally many turns."""
    steps = [player.ready["step"] for player in players if player.ready["step"]]
    length = min(max([BLOCK_SECONDS, *steps]), settings.time / settings.min_blocks)
    for player in players:
        if step := player.ready["step"]:
            # The first calls of a block can be slower, so arms of like speed get as many.
            alike = min(other for other in steps if other > step / 2)
            player.calls = max(1, int(length / alike))


def _play(player: Player, others: int) -> None:
    # After several other arms, one untimed call does not bring all its data back into the caches.
    lead = 2 if others > 1 else 1
    answer = player.live.ask({"do": "block", "calls": player.calls, "lead": lead})
    if others:
        player.live.pause()
    player.blocks.append(max(answer["seconds"], _SHORTEST))
    player.spent += answer["spent"]
    player.pinned &= answer.get("pinned", False)
