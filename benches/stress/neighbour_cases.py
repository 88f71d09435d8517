"""What each bad neighbour does, and the check that the proxy saw it."""

import resource
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from ipaddress import ip_address

from peers import UPGRADE, dial, ws_frame
from rig import Checks, Proxy

ADDRESS = "127.0.2.1"
# The game echoes what starts with E, answers D with a download, and answers a query with its status.
# The script spins on S, and takes long over L.
QUERY, STATUS = b"getstatus", b"".join(b"player %04d\n" % number for number in range(116))
NOISE, DOWNLOAD, SPIN, LONG = (letter.ljust(100) for letter in (b"N", b"D", b"S", b"L"))
FLOOD_RATE, HALF_OPEN, OPEN_FILES = 50_000, 5000, 256
DENIED_RATE, DENY_LENGTH = 4500, 50_000
# The proxy's defaults.
PACKETS_PER_SECOND, MAX_PENDING, REPLY_BUDGET = 1000, 1024, 256 << 10


@dataclass
class Neighbour:
    proxy: Proxy
    ports: dict[str, int]
    checks: Checks
    seconds: float
    sockets: ExitStack = field(default_factory=ExitStack)

    def dial(self, transport: str) -> socket.socket:
        return self.sockets.enter_context(dial(transport, ADDRESS, self.ports[transport]))

    def join(self, transport: str) -> socket.socket:
        sock = self.dial(transport)
        if transport == "ws":
            sock.settimeout(30)
            sock.sendall(UPGRADE)
            if not (answer := sock.recv(4096)).startswith(b"HTTP/1.1 101"):
                raise OSError(f"the neighbour was refused: {answer!r}")
        return sock

    def pace(self, rate: float) -> Iterator[int]:
        """Counts at this rate for the neighbour's time, and catches up if it falls behind."""
        start = time.monotonic()
        for count in range(int(rate * self.seconds)):
            if (ahead := start + count / rate - time.monotonic()) > 0:
                time.sleep(max(ahead, 0.001))
            yield count

    def packets_read(self) -> int:
        return self.proxy.sessions(f"ip={ADDRESS}")["sessions"][0]["packets"]["client"]

    def expect(self, what: str, count: Callable[[], int], least: int) -> None:
        deadline = time.monotonic() + 30
        while (found := count()) < least and time.monotonic() < deadline:
            time.sleep(0.1)
        self.checks.that(found >= least, f"{what}: {found}, of at least {least}")

    def expect_metric(self, name: str, least: int, **labels: str) -> None:
        what = " ".join([name, *labels.values()])
        self.expect(what, lambda: self.proxy.metrics().total(name, **labels), least)

    def expect_log(self, words: str) -> None:
        self.expect(f"log lines with `{words}`", lambda: self.proxy.log.read_text().count(words), 1)


def flood_udp(neighbour: Neighbour) -> None:
    sock = neighbour.join("udp")
    for _ in neighbour.pace(FLOOD_RATE):
        sock.send(NOISE)
    expect_flood(neighbour, "udp")


def flood_ws(neighbour: Neighbour) -> None:
    """As fast as the proxy reads."""
    sock, burst, end = neighbour.join("ws"), ws_frame(NOISE) * 1000, time.monotonic() + neighbour.seconds
    while time.monotonic() < end:
        sock.sendall(burst)
    expect_flood(neighbour, "ws")


def expect_flood(neighbour: Neighbour, route: str) -> None:
    least = int(10 * PACKETS_PER_SECOND * neighbour.seconds)
    neighbour.expect_metric("dropped_packets_total", least, route=route, reason="packet_rate")


def flood_queries(neighbour: Neighbour) -> None:
    """Sends from a verified address, so the server's large replies are all sent."""
    sock, start = neighbour.join("ws"), time.monotonic()
    sock.setblocking(False)
    for _ in neighbour.pace(FLOOD_RATE / 100):
        with suppress(BlockingIOError):
            while sock.recv(1 << 20):
                pass
        sock.sendall(ws_frame(QUERY) * 100)
    expect_flood(neighbour, "ws")
    passed = neighbour.proxy.sessions(f"ip={ADDRESS}")["sessions"][0]["packets"]["server"]
    most = int(5 * PACKETS_PER_SECOND * (1 + time.monotonic() - start))
    neighbour.checks.that(passed <= most, f"replies to the neighbour: {passed}, of at most {most}")


def reflect(neighbour: Neighbour) -> None:
    """Queries at the packet rate, as if from a victim. It lasts past the 3 s that establish a session."""
    sock, start = neighbour.join("udp"), time.monotonic()
    received = sent = 0
    for _ in neighbour.pace(PACKETS_PER_SECOND):
        sock.send(QUERY)
        sent += 1
        with suppress(BlockingIOError):
            while True:
                received += len(sock.recv(2048, socket.MSG_DONTWAIT))
    # Each budget also has one second's worth to begin with.
    most = int(REPLY_BUDGET * (2 + time.monotonic() - start))
    neighbour.checks.that(0 < received <= most,
                          f"the victim got {received >> 10} KiB of {sent * len(STATUS) >> 10}, of at most {most >> 10}")


def send_denied(neighbour: Neighbour) -> None:
    """From many ports, since a run of datagrams from one is refused as a whole."""
    socks = [neighbour.join("udp") for _ in range(100)]
    for count in neighbour.pace(DENIED_RATE):
        socks[count % len(socks)].send(NOISE)
    least = int(0.9 * DENIED_RATE * neighbour.seconds)
    neighbour.expect_metric("sessions_refused_total", least, route="udp", reason="client_denied")


def long_deny_list() -> list[str]:
    """No two entries are next to each other, and the neighbour's is the last."""
    return [str(ip_address("10.0.0.0") + 2 * number) for number in range(DENY_LENGTH - 1)] + [ADDRESS]


def never_read(neighbour: Neighbour) -> None:
    sock = neighbour.join("ws")
    for _ in neighbour.pace(200):
        sock.sendall(ws_frame(DOWNLOAD))
    neighbour.expect_metric("dropped_packets_total", 1000, route="ws", sender="server", reason="queue_full")


def half_open(neighbour: Neighbour) -> None:
    for _ in neighbour.pace(HALF_OPEN / neighbour.seconds):
        with suppress(ConnectionError):
            neighbour.dial("ws").sendall(UPGRADE[:40])
    neighbour.expect_metric("sessions_refused_total", HALF_OPEN - MAX_PENDING, reason="handshake_timeout")


def spin(transport: str, neighbour: Neighbour) -> None:
    """As often as the limit lets a packet reach the script."""
    sock, packet = neighbour.join(transport), ws_frame(SPIN) if transport == "ws" else SPIN
    for _ in neighbour.pace(PACKETS_PER_SECOND):
        sock.sendall(packet)
    neighbour.expect_metric("dropped_packets_total", 100, route=transport, reason="script_error")
    neighbour.expect_log("budget")


def keep_busy(transport: str, neighbour: Neighbour) -> None:
    """In bursts, which reach the script as one batch."""
    sock, packet = neighbour.join(transport), ws_frame(LONG) if transport == "ws" else LONG
    for _ in neighbour.pace(PACKETS_PER_SECOND / 50):
        for _ in range(50):
            sock.sendall(packet)
    neighbour.expect("the neighbour's packets that were read", neighbour.packets_read, 100)
    neighbour.checks.equal("script errors", neighbour.proxy.metrics().total("script_errors_total"), 0)


def open_many_sessions(neighbour: Neighbour) -> None:
    for _ in neighbour.pace(OPEN_FILES / neighbour.seconds):
        neighbour.dial("udp").send(NOISE)
        with suppress(ConnectionError):
            neighbour.dial("ws").sendall(UPGRADE)


def reach_session_limit(neighbour: Neighbour) -> None:
    """The proxy started with few descriptors, and has lowered its caps to fit."""
    open_many_sessions(neighbour)
    neighbour.expect_metric("sessions_refused_total", OPEN_FILES // 2, route="ws", reason="session_limit")
    neighbour.expect_metric("sessions_closed_total", OPEN_FILES // 2, route="udp", reason="evicted")


def use_up_descriptors(neighbour: Neighbour) -> None:
    """The limit falls under a running proxy, whose caps then promise more than it has."""
    resource.prlimit(neighbour.proxy.process.pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    open_many_sessions(neighbour)
    neighbour.expect_log("Too many open files")


@dataclass
class Case:
    misbehave: Callable[[Neighbour], None]
    open_files: int | None = None
    udp_deny: list[str] = field(default_factory=list)
    most_p99_ms: float | None = None


CASES = {
    "flood-udp": Case(flood_udp),
    "flood-ws": Case(flood_ws),
    "flood-queries": Case(flood_queries),
    "reflection": Case(reflect),
    "denied-short": Case(send_denied, udp_deny=[ADDRESS]),
    "denied-long": Case(send_denied, udp_deny=long_deny_list()),
    "never-reads": Case(never_read),
    "half-open": Case(half_open),
    "budget-udp": Case(partial(spin, "udp"), most_p99_ms=5),
    "budget-ws": Case(partial(spin, "ws"), most_p99_ms=5),
    "busy-udp": Case(partial(keep_busy, "udp"), most_p99_ms=5),
    "busy-ws": Case(partial(keep_busy, "ws"), most_p99_ms=5),
    "few-descriptors": Case(reach_session_limit, OPEN_FILES),
    "no-descriptors": Case(use_up_descriptors),
}
