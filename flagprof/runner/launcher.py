"""Run a job on its nodes. No node trains until all are ready, and when one fails, all stop."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue

from flagprof.config.selection import Ranks
from flagprof.errors import FlagprofError, say
from flagprof.runner import signals
from flagprof.runner.collection import Collection
from flagprof.runner.connection import Connection, Lost
from flagprof.runner.description import note_on_watching
from flagprof.runner.hosts import Transport
from flagprof.runner.job import Job
from flagprof.runner.messages import Message, MessageKind, Order, OrderKind, Outcome
from flagprof.runner.node import run_here, status_after_signal
from flagprof.runner.transports import agent_commands
from flagprof.store.names import MANIFEST
from flagprof.store.publishing import check_writable

_READY_TIMEOUT_S = 600
_STOP_TIMEOUT_S = 120  # torchrun itself kills after 30 s.
_SILENCE_S = 120
"""How long to wait for files while no node sends anything."""
_POLL_S = 0.2
_STATUS_OF_A_LOST_NODE = 255  # As ssh's own.


def launch(job: Job, output: int) -> int:
    """Return torchrun's exit status, of the first node that failed. The trainers write to the descriptor `output`."""
    if job.obstacles:
        raise FlagprofError("\n".join(job.obstacles))
    if job.transport is Transport.LOCAL and not job.before_start:
        job.nodes[0].check()
        _announce(job)
        status = run_here(job.nodes[0], output)
    else:
        status = _run_through_agents(job, output)
    _point_to_result(job)
    return status


def rehearse(job: Job) -> None:
    """Check a job for a dry run. It only warns of what a login node may lack, such as torch or the trainer."""
    if job.plan:
        check_writable(Path(job.plan.directory))
    for obstacle in job.obstacles:
        say(f"WARNING: a real run would be refused. {obstacle}")
    if job.transport is Transport.LOCAL:
        try:
            job.nodes[0].check()
        except FlagprofError as error:
            say(f"WARNING: on this machine the run would be refused. {error}")


def _run_through_agents(job: Job, output: int) -> int:
    launcher = _Launcher(job, output)
    try:
        with signals.forwarding(job.nodes[0].stopping_signals, launcher.on_signal):
            return launcher.run()
    finally:
        launcher.close()


def _announce(job: Job) -> None:
    if plan := job.plan:
        ranks = "all ranks" if plan.ranks == Ranks() else f"rank(s) {plan.ranks}"
        say(f"Run {job.run_id or 'starts'}: capturing {plan.window} on {ranks} with {plan.profiler}.")
    if note := note_on_watching(job):
        say(note)


def _point_to_result(job: Job) -> None:
    if job.plan is None:
        return
    directory = Path(job.plan.directory)
    if not job.run_id or any((directory / job.run_id).glob(f"*/{MANIFEST}")):
        say(f"See the result with: flagprof steps {shlex.quote(str(directory))}")
    else:
        say(f"WARNING: no rank reported to {directory}, so nothing was captured.")


@dataclass(frozen=True)
class _SignalToPassOn:
    """A signal handler must not write to the nodes, so it leaves this for the main loop."""

    number: int


class _Launcher:
    """Nodes are known by their index in the job."""

    def __init__(self, job: Job, output: int) -> None:
        self._job = job
        self._output = output
        self._nodes = set(range(len(job.nodes)))
        self._inbox: SimpleQueue[Message | Lost | _SignalToPassOn] = SimpleQueue()
        self._connections: list[Connection] = []
        self._collection = Collection(Path(job.log_folder).parent)
        self._ready: set[int] = set()
        self._outcomes: dict[int, Outcome] = {}
        self._lost: dict[int, str] = {}
        """The cause, for each node that refused to start or whose connection ended."""
        self._transfers: dict[Connection, deque[Order]] = {}
        """The orders to send files. A connection carries one archive at a time: that of its first order."""
        self._is_training = False
        self._status = 0
        self._stopped_at = math.inf

    def run(self) -> int:
        self._connect()
        if self._is_stopping:
            return self._status
        self._refuse_unless_all_are_ready()
        self._train()
        self._collect()
        return self._status

    def on_signal(self, number: int) -> None:
        if number in self._job.nodes[0].stopping_signals:
            self._stop(number, status_after_signal(number))
        elif self._is_training:
            self._inbox.put(_SignalToPassOn(number))

    def close(self) -> None:
        self._order_all(Order(OrderKind.EXIT))
        self._collection.close()
        Connection.close_all(self._connections)

    @property
    def _is_stopping(self) -> bool:
        return self._stopped_at < math.inf

    def _connect(self) -> None:
        for command in agent_commands(self._job):
            self._connections.append(Connection(command, self._collection, self._inbox.put))
        deadline = time.monotonic() + _READY_TIMEOUT_S
        self._wait_for(lambda: self._nodes - self._ready, deadline=lambda: min(deadline, self._stopped_at))

    def _refuse_unless_all_are_ready(self) -> None:
        silent = dict.fromkeys(self._nodes - self._ready, f"It did not answer in {_READY_TIMEOUT_S} s.")
        hosts_by_cause: dict[str, list[str]] = {}
        for node, cause in sorted((silent | self._lost).items()):
            hosts_by_cause.setdefault(cause, []).append(self._job.nodes[node].host)
        if hosts_by_cause:
            lines = [f"  {', '.join(hosts)}: {cause}" for cause, hosts in hosts_by_cause.items()]
            raise FlagprofError("\n".join(["No node was started.", *lines]))

    def _train(self) -> None:
        _announce(self._job)
        self._is_training = True
        self._order_all(Order(OrderKind.START))
        self._wait_for(lambda: self._nodes - set(self._outcomes), deadline=lambda: self._stopped_at + _STOP_TIMEOUT_S)

    def _collect(self) -> None:
        for node, outcome in self._outcomes.items():
            missing = self._collection.expect(node, outcome.names)
            if missing and node not in self._lost:
                orders = self._transfers.setdefault(self._connection_to(node), deque())
                orders.append(Order(OrderKind.SEND, node=node, names=missing))
        for connection, orders in self._transfers.items():
            connection.request_files(orders[0])
        self._wait_for(self._nodes_yet_to_send, deadline=self._end_of_patience)

    def _nodes_yet_to_send(self) -> set[int]:
        return {order.node for orders in self._transfers.values() for order in orders}

    def _end_of_patience(self) -> float:
        return max(connection.active_at for connection in self._connections) + _SILENCE_S

    def _wait_for(self, awaited: Callable[[], set[int]], deadline: Callable[[], float]) -> None:
        """Handle events until the deadline, or until no node is awaited that is not lost. Events change both."""
        while awaited() - set(self._lost) and time.monotonic() < deadline():
            try:
                event = self._inbox.get(timeout=_POLL_S)
            except Empty:
                continue
            if isinstance(event, _SignalToPassOn):
                self._order_all(Order(OrderKind.SIGNAL, signal=event.number))
            elif isinstance(event, Lost):
                self._lose(event.node, event.cause)
            else:
                self._take(event)

    def _take(self, message: Message) -> None:
        if message.kind is MessageKind.LOG:
            self._show(message.node, message.payload)
        elif message.kind is MessageKind.READY:
            self._ready.add(message.node)
        elif message.kind is MessageKind.REFUSED:
            self._lose(message.node, message.text)
        elif message.kind is MessageKind.ENDED:
            self._end(message.node, Outcome.decode(message.payload))
        elif message.kind is MessageKind.SENT:
            self._finish_transfer(message.node, problem=message.text)

    def _show(self, node: int, line: bytes) -> None:
        if len(self._nodes) > 1:
            line = f"[{self._job.nodes[node].host}] ".encode() + line
        with contextlib.suppress(OSError):
            os.write(self._output, line)

    def _lose(self, node: int, cause: str) -> None:
        self._lost.setdefault(node, cause)
        if self._is_training and node not in self._outcomes:
            self._fail(node, f"was lost. {self._lost[node]}", _STATUS_OF_A_LOST_NODE)

    def _end(self, node: int, outcome: Outcome) -> None:
        self._outcomes[node] = outcome
        if outcome.status:
            self._fail(node, f"failed with status {outcome.status}.", outcome.status)

    def _finish_transfer(self, node: int, problem: str) -> None:
        connection = self._connection_to(node)
        orders = self._transfers.get(connection)
        if not orders or orders[0].node != node:
            return  # The rest of a damaged archive may hold anything, even a line that reads as a message.
        orders.popleft()
        if problem:
            self._collection.give_up(node, problem)
        else:
            self._collection.publish(node)
        if orders:
            connection.request_files(orders[0])

    def _fail(self, node: int, what_happened: str, status: int) -> None:
        if not self._status and len(self._nodes) > 1:
            host = self._job.nodes[node].host
            say(f"{host} {what_happened} Stopping the other nodes. Logs: {self._job.log_folder}")
        self._stop(signal.SIGTERM, status)

    def _stop(self, number: int, status: int) -> None:
        """The first cause of a stop gives the job's status."""
        if not self._is_stopping:
            self._status = status
            self._stopped_at = time.monotonic()
            self._inbox.put(_SignalToPassOn(number))

    def _order_all(self, order: Order) -> None:
        for connection in self._connections:
            if self._ready.intersection(connection.nodes):  # The others may not have taken their first input.
                connection.send(order)

    def _connection_to(self, node: int) -> Connection:
        return next(connection for connection in self._connections if node in connection.nodes)
