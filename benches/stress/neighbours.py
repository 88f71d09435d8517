#!/usr/bin/env python3
"""Bad neighbours, one at a time, on one worker with a WebSocket player and a UDP player. Checks
that the players lose nothing and keep their sessions. docs/stress.md has the cases."""

import math
import multiprocessing
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import rig
from neighbour_cases import CASES, DOWNLOAD, QUERY, STATUS, Case, Neighbour
from peers import LINKS, Loop, dial, serve_udp
from rig import LOOPBACK, Checks

HERE = Path(__file__).resolve().parent
PLAYERS = {"ws": "127.0.1.1", "udp": "127.0.1.2"}
RATE = 200
PING = struct.Struct("<cI95x")
# A UDP session is established after 3 s, and until then may be evicted by design.
QUIET = 3.5
LAST_ANSWERS = 15.0


@dataclass
class Record:
    """When each of a player's packets was sent, and by its number, how long its answer took."""

    sent: list[float] = field(default_factory=list)
    round_trips: dict[int, float] = field(default_factory=dict)
    is_cut_off: bool = False

    def lost(self) -> int:
        return len(self.sent) - len(self.round_trips)

    def p99(self, start: float, end: float) -> float:
        """In milliseconds, of the answered packets that were sent between the two."""
        times = sorted(took for number, took in self.round_trips.items() if start <= self.sent[number] < end)
        return 1000 * times[math.ceil(0.99 * len(times)) - 1] if times else math.nan


class Player:
    def __init__(self, loop: Loop, transport: str, port: int) -> None:
        self.record = Record()
        self.link = LINKS[transport](loop, dial(transport, PLAYERS[transport], port), self.hear, self.end)

    def ping(self) -> None:
        if self.link.is_ready and self.link.is_open:
            self.record.sent.append(time.monotonic())
            self.link.send(PING.pack(b"E", len(self.record.sent) - 1))

    def hear(self, packet: bytes) -> None:
        _, number = PING.unpack(packet)
        self.record.round_trips[number] = time.monotonic() - self.record.sent[number]

    def end(self) -> None:
        self.record.is_cut_off = True


def play(pipe: Connection, ports: dict[str, int]) -> None:
    """Runs the players until it is asked for their records."""
    loop = Loop()
    players = {transport: Player(loop, transport, port) for transport, port in ports.items()}
    pipe.send("ready")
    while not pipe.poll():
        for player in players.values():
            due = time.monotonic() + 1 / RATE / len(players)
            player.ping()
            while (left := due - time.monotonic()) > 0:
                loop.turn(left)
    pipe.recv()
    deadline = time.monotonic() + LAST_ANSWERS
    while any(player.record.lost() for player in players.values()) and time.monotonic() < deadline:
        loop.turn(0.1)
    pipe.send({transport: player.record for transport, player in players.items()})
    pipe.recv()  # The sessions are still to be looked at.


def serve(pipe: Connection, port: int) -> None:
    def game(packet: bytes) -> list[bytes]:
        if packet == DOWNLOAD:
            return [bytes(1200)] * 20
        if packet == QUERY:
            return [STATUS]
        return [packet] if packet.startswith(b"E") else []

    loop = Loop()
    serve_udp(loop, port, game)
    pipe.send("ready")
    while True:
        loop.turn(-1)


@contextmanager
def in_subprocess(work: Callable[..., None], *arguments: object) -> Iterator[Connection]:
    """Runs `work` in a process of its own, so that the neighbour's work is no part of a round trip."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=work, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield ours
    finally:
        process.kill()
        process.join()


def config(ports: dict[str, int], server: int, case: Case) -> dict[str, object]:
    routes = {
        transport: {
            "listen": f"{transport}://{LOOPBACK}:{port}",
            "upstream": f"udp://{LOOPBACK}:{server}",
            "clients": {"shared": [], "deny": case.udp_deny if transport == "udp" else []},
            "scripts": [str(HERE / "neighbours.lua")],
        }
        for transport, port in ports.items()
    }
    return {"workers": 1, "routes": routes}


def run(case: Case, program: Path, seconds: float, checks: Checks) -> list[float]:
    """Gives each player's p99, without the neighbour and with."""
    admin, server, *listeners = rig.free_ports(4)
    ports = dict(zip(PLAYERS, listeners))
    with (
        tempfile.TemporaryDirectory(prefix="neighbours-") as folder,
        in_subprocess(serve, server),
        rig.run_proxy(program, Path(folder), admin, config(ports, server, case), case.open_files) as proxy,
        in_subprocess(play, ports) as players,
    ):
        time.sleep(QUIET)
        neighbour, start = Neighbour(proxy, ports, checks, seconds), time.monotonic()
        with neighbour.sockets:
            case.misbehave(neighbour)
            players.send("stop")
            records: dict[str, Record] = players.recv()
        for transport, record in records.items():
            beside = sum(sent >= start for sent in record.sent)
            checks.that(beside > 0 and record.lost() == 0,
                        f"{transport} player: lost {record.lost()} of {len(record.sent)}, {beside} sent beside it")
            if case.most_p99_ms:
                p99 = record.p99(start, start + seconds)
                checks.that(p99 < case.most_p99_ms, f"{transport} player's p99: {p99:.1f} ms, of under {case.most_p99_ms}")
            endings = [it["reason"] for it in proxy.sessions(f"state=all&ip={PLAYERS[transport]}")["sessions"]]
            checks.that(endings == [None] and not record.is_cut_off,
                        f"{transport} player's sessions: {', '.join(reason or 'live' for reason in endings)}")
    return [record.p99(*span) for record in records.values() for span in ((0, start), (start, start + seconds))]


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument("--seconds", type=float, default=4, help="how long each neighbour stays")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    is_isolated = rig.isolate()
    rig.need_descriptors(10_000)

    checks, table = Checks(), {}
    for name in options.cases or CASES:
        print(f"== {name}", flush=True)
        before = rig.kernel_drops()
        table[name] = run(CASES[name], options.tollbridge, options.seconds, checks)
        if is_isolated and (dropped := rig.kernel_drops() - before):
            print(f"     The kernel dropped {dropped} datagrams, the neighbour's included.")
    headings = [f"{transport} {when}" for transport in PLAYERS for when in ("quiet", "beside")]
    print(f"\n{'p99 round trip, ms':20}" + "".join(f"{heading:>12}" for heading in headings))
    for name, row in table.items():
        print(f"{name:20}" + "".join(f"{figure:12.2f}" for figure in row))
    checks.exit()


if __name__ == "__main__":
    main()
