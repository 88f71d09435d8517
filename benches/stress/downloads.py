#!/usr/bin/env python3
"""Measures players' round trips through a proxy that is quiet, and through one that is serving downloads.

The proxy has one core and its default settings. The players, their server and the downloaders have another.
"""

import os
import random
import re
import socket
import ssl
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from peers import UPGRADE, dial, ws_frame
from rig import LOOPBACK, Proxy, arguments, free_ports, isolate, run_proxy

PLAYERS, PACKETS_A_SECOND, PACKET = 4, 60, bytes(100)
DOWNLOADS, FILE_SIZE = 4, 300_000_000


@dataclass
class Case:
    name: str
    curl: list[str]
    """Empty for the quiet case."""
    round_trips: list[list[float]] = field(default_factory=list)
    """In milliseconds, for each round."""
    speeds: list[float] = field(default_factory=list)

    def percentile(self, rank: int) -> float:
        """The median over the rounds."""
        return statistics.median(self.percentiles(rank))

    def percentiles(self, rank: int) -> list[float]:
        return [statistics.quantiles(times, n=100)[rank - 1] for times in self.round_trips]


def make_site(folder: Path, program: Path) -> None:
    """The game's data is the start of the proxy's own program, repeated. It compresses as machine code does."""
    (folder / "site").mkdir()
    with program.open("rb") as source, (folder / "site/game.data").open("wb") as data:
        block = source.read(10_000_000)
        while data.tell() < FILE_SIZE:
            data.write(block)
        data.truncate(FILE_SIZE)
        os.fsync(data.fileno())
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = ["-subj", "/CN=bench", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    subprocess.run([*request.split(), *names], cwd=folder, check=True, capture_output=True)


def join(port: int, context: ssl.SSLContext) -> socket.socket:
    player = context.wrap_socket(dial("ws", LOOPBACK, port), server_hostname=LOOPBACK)
    player.settimeout(10)
    player.sendall(UPGRADE)
    if b" 101 " not in player.recv(4096):
        raise SystemExit("a player was refused")
    return player


def play(players: list[socket.socket], server: socket.socket, seconds: float) -> list[float]:
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        for player in players:
            time.sleep(random.uniform(0, 2 / PLAYERS / PACKETS_A_SECOND))
            start = time.perf_counter()
            player.sendall(ws_frame(PACKET))
            server.sendto(*server.recvfrom(2048))
            while not player.recv(2048).endswith(PACKET):
                pass
            times.append((time.perf_counter() - start) * 1000)
    return times


@contextmanager
def downloading(curl: list[str]) -> Iterator[None]:
    """Real downloaders are on other machines, so these run only when the players' core is idle."""
    command = ["chrt", "--idle", "0", "curl", "--silent", "--fail", "--fail-early", "--noproxy", "*", *curl]
    clients = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(DOWNLOADS if curl else 0)]
    try:
        yield
        if any(client.poll() is not None for client in clients):
            raise SystemExit("a download failed")
    finally:
        for client in clients:
            client.kill()
            client.wait()


def bytes_read(proxy: Proxy) -> int:
    return int(re.findall(r"rchar: (\d+)", Path(f"/proc/{proxy.process.pid}/io").read_text())[0])


def report(cases: list[Case]) -> None:
    print("| Beside | p50, ms | × quiet | p99, ms | × quiet | p99 of the rounds, ms | MB/s of files |")
    print("|---|---|---|---|---|---|---|")
    for case in cases:
        cells = [case.name]
        for rank in (50, 99):
            cells += [f"{case.percentile(rank):.2f}", f"{case.percentile(rank) / cases[0].percentile(rank):.1f}"]
        cells += [f"{min(case.percentiles(99)):.2f} to {max(case.percentiles(99)):.2f}"]
        print("|", " | ".join([*cells, f"{statistics.median(case.speeds):,.0f}"]), "|")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="for each case in each round")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("this needs two cores")
    isolate()

    with tempfile.TemporaryDirectory() as name, socket.socket(type=socket.SOCK_DGRAM) as server:
        folder = Path(name)
        make_site(folder, options.tollbridge)
        server.bind((LOOPBACK, 0))
        server.settimeout(10)
        admin, plain, secure = free_ports(3)
        route = {
            "listen": [f"ws://{LOOPBACK}:{plain}", f"wss://{LOOPBACK}:{secure}"],
            "upstream": f"udp://{LOOPBACK}:{server.getsockname()[1]}",
            "tls": {"cert": "cert.pem", "key": "key.pem"},
            "web": "site",
        }
        # curl asks once for each number in the brackets.
        http = f"http://{LOOPBACK}:{plain}/game.data?[1-9999]"
        https = f"https://{LOOPBACK}:{secure}/game.data?[1-9999]"
        cases = [
            Case("Nothing", []),
            Case("Plain downloads", [http]),
            Case("Compressed downloads", ["--header", "Accept-Encoding: gzip", http]),
            Case("TLS downloads", ["--cacert", str(folder / "cert.pem"), https]),
        ]
        os.sched_setaffinity(0, {cores[0]})
        with run_proxy(options.tollbridge, folder, admin, {"routes": {"game": route}}) as proxy:
            os.sched_setaffinity(0, {cores[1]})
            context = ssl.create_default_context(cafile=folder / "cert.pem")
            players = [join(secure, context) for _ in range(PLAYERS)]
            for case in cases * options.rounds:
                with downloading(case.curl):
                    play(players, server, 0.3)
                    before = bytes_read(proxy)
                    case.round_trips.append(play(players, server, options.seconds))
                    case.speeds.append((bytes_read(proxy) - before) / options.seconds / 1e6)
        report(cases)


if __name__ == "__main__":
    main()
