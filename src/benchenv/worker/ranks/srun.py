"""Ranks on several nodes of a Slurm job. `srun` starts one `Node` on each, which calls back."""

import contextlib
import dataclasses
import functools
import hmac
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable

from .. import boot, protocol
from ..measure import placement
from ..outcomes import Skip, as_stop, judge_exit
from ..process import tree
from ..process.channel import Channel
from ..protocol import Message
from ..spec import Spec
from . import joining
from .messages import FromRank, Joined
from .node import Loop, Node, Report, Work

_KEY = "BENCHENV_RANKS_KEY"  # not an argument, which other users of a node could read
_FLAGS = (
    "--ntasks-per-node=1",
    "--overlap",  # the arms of a case are alive together
    "--cpu-bind=none",
    "--export=ALL",
    "--kill-on-bad-exit=1",
)


def _channel(connection: socket.socket) -> Channel:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Channel(connection)


class Srun:
    """The leader's end."""

    def __init__(self, spec: Spec, loop: Loop, report: Report) -> None:
        self._spec, self._loop, self._report = spec, loop, report
        self._nodes: dict[int, Channel] = {}
        there = int(os.environ.get("SLURM_JOB_NUM_NODES") or 0)
        if there < spec.nodes or not shutil.which("srun"):
            raise Skip(
                f"it needs srun and a Slurm job of {spec.nodes} nodes; run benchenv inside one, "
                f"or give --slurm, with options.nodes = {spec.nodes} under [slurm]"
            )
        self._key = os.urandom(16).hex()
        name = socket.gethostname()
        with contextlib.suppress(KeyError, OSError):  # Slurm's name for a node need not resolve
            name = socket.gethostbyname(os.environ["SLURMD_NODENAME"])
        self._server = socket.create_server((name, 0))
        loop.watch(self._server.fileno(), self._accept)
        child_ended, _ = tree.watch_children()
        loop.watch(child_ended, functools.partial(self._see_srun, child_ended))
        sizes = (f"--nodes={spec.nodes}", f"--ntasks={spec.nodes}")
        program = (sys.executable, boot.SCRIPT, "node", *map(str, self._server.getsockname()))
        self._srun = subprocess.Popen(
            ["srun", *sizes, *_FLAGS, *program],
            env={**os.environ, _KEY: self._key},
            stdin=subprocess.DEVNULL,
        )

    def send(self, message: Message) -> None:
        for channel in self._nodes.values():
            with contextlib.suppress(OSError):  # `_read` reports a lost node
                channel.send(message)

    def _accept(self) -> None:
        channel = _channel(self._server.accept()[0])
        self._loop.watch(channel.connection.fileno(), functools.partial(self._read, channel))

    def _read(self, channel: Channel) -> None:
        try:
            is_open = channel.read()
        except ValueError:
            is_open = False
        if channel.inbox and channel not in self._nodes.values():
            is_open = self._admit(channel, channel.inbox.popleft())
        while is_open and channel.inbox:
            if isinstance(message := channel.inbox.popleft(), FromRank):
                self._report(message.rank, protocol.decode(message.line.encode()))
        if not is_open:
            self._loop.unregister(channel.connection.fileno())
            channel.connection.close()
            lost = protocol.Failed("crashed", "the connection to its node was lost")
            self._fail(lost, lambda node: self._nodes.get(node) is channel)

    def _admit(self, channel: Channel, first: Message) -> bool:
        if not (
            isinstance(first, Joined) and hmac.compare_digest(ascii(first.key), ascii(self._key))
        ):
            return False
        self._nodes[first.node] = channel
        channel.send(self._spec)
        if len(self._nodes) == self._spec.nodes:
            self._loop.unregister(self._server.fileno())
            self._server.close()
        return True

    def _see_srun(self, child_ended: int) -> None:
        os.read(child_ended, 4096)
        if (code := self._srun.poll()) is not None:
            failure = protocol.Failed("failed", f"{judge_exit(code, 'srun').reason}; see the log")
            self._fail(failure, lambda node: node not in self._nodes)

    def _fail(self, failure: protocol.Failed, is_affected: Callable[[int], bool]) -> None:
        for rank in range(self._spec.ranks or 1):
            if is_affected(rank // joining.on_each_node(self._spec)):
                self._report(rank, failure)


def serve_node(address: str, port: int, prepare: Callable[[Spec], None], work: Work) -> None:
    """The other end. It ends its ranks when the connection closes, whatever became of srun."""
    leader, number = (
        _channel(socket.create_connection((address, port))),
        int(os.environ["SLURM_PROCID"]),
    )
    leader.send(Joined(number, os.environ.pop(_KEY)))
    if not isinstance(spec := leader.receive(), Spec):
        return
    trace = spec.trace and spec.trace | {"asks_kernel": False, "installed": None}
    spec = dataclasses.replace(spec, cpus=placement.allowed(), prepare=[], trace=trace)

    def report(rank: int, message: Message) -> None:
        leader.send(FromRank(rank, message.encode().decode()))

    def read() -> None:
        if not leader.read():
            raise ConnectionError

    tree.adopt_orphans()
    loop = Loop()
    loop.watch(leader.connection.fileno(), read)
    try:
        prepare(spec)
        node = Node(spec, number, leader.connection.getsockname()[0], loop, report, work)
        while True:
            while leader.inbox:
                node.send(leader.inbox.popleft())
            loop.serve()
    except ConnectionError:
        pass
    except BaseException as error:
        report(number * joining.on_each_node(spec), protocol.Failed.of(as_stop(error)))
    finally:
        tree.sweep()
