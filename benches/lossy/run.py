#!/usr/bin/env python3
"""How old a game's packets are when they arrive over a lossy link, by transport. Needs root.

Players and their server each send 60 packets a second: directly over UDP, through a proxy on
each side of the link over WebSocket and WebTransport, and from libdatachannel to a proxy over
WebRTC. All four run at once.
"""

import argparse
import json
import select
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from link import Host, lossy_link

RATE = 60
# The time of sending, whether the packet counts, and padding to 100 bytes.
PACKET = struct.Struct("d?91x")
WARM_UP, LAST_ARRIVALS = 8.0, 3.0
GOAL = 1.2
RTC_CLIENT = Path(__file__).resolve().parent.parent / "relay/rtc_client.mjs"
NEAR, FAR = "192.0.2.1", "192.0.2.2"

Address = tuple[str, int]


@dataclass
class Tally:
    sent: int = 0
    ages: list[float] = field(default_factory=list)

    def percentile(self, share: float) -> float:
        return sorted(self.ages)[int(share * (len(self.ages) - 1))] * 1000


@dataclass
class End:
    """A player's socket, or a server's, which learns its peers as they speak."""

    sock: socket.socket
    tally: Tally
    peers: list[Address]


def bound(address: Address) -> socket.socket:
    sock = socket.socket(type=socket.SOCK_DGRAM)
    sock.bind(address)
    return sock


def make_certificate(folder: Path) -> None:
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=far"
        f" -addext subjectAltName=IP:{FAR} -addext basicConstraints=critical,CA:FALSE"
        " -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


@contextmanager
def proxy(binary: Path, config: Path, routes: dict[str, object]) -> Iterator[None]:
    config.write_text(json.dumps({"workers": 1, "admin": {"listen": "off"}, "routes": routes}))
    log = config.with_suffix(".log")
    with log.open("w") as sink:
        process = subprocess.Popen([binary, "run", config, "--log-format", "json"], stderr=sink)
    try:
        deadline = time.monotonic() + 20
        while '"message":"ready"' not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"the proxy did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


def play(ends: list[End], seconds: float) -> None:
    """The ends take turns, so that their packets are spread over each tick."""
    by_socket = {end.sock: end for end in ends}
    start = time.monotonic() + WARM_UP
    due, turn = time.monotonic(), 0
    while due < start + seconds + LAST_ARRIVALS:
        for sock in select.select(list(by_socket), [], [], max(0.0, due - time.monotonic()))[0]:
            packet, peer = sock.recvfrom(2048)
            end, (sent_at, counts) = by_socket[sock], PACKET.unpack(packet)
            if counts:
                end.tally.ages.append(time.monotonic() - sent_at)
            if peer not in end.peers:
                end.peers.append(peer)
        if time.monotonic() >= due:
            end, counts = ends[turn % len(ends)], start <= due < start + seconds
            for peer in end.peers:
                end.sock.sendto(PACKET.pack(time.monotonic(), counts), peer)
                end.tally.sent += counts
            due, turn = due + 1 / RATE / len(ends), turn + 1


def measure(options: argparse.Namespace, folder: Path) -> dict[str, Tally]:
    tallies = {name: Tally() for name in ["UDP", "WebSocket", "WebTransport", "WebRTC"]}
    udp, ws, wt, rtc = tallies.values()
    near, far = Host(NEAR), Host(FAR)
    make_certificate(folder)
    with ExitStack() as stack:
        stack.enter_context(lossy_link(near, far, options.loss / 100, options.delay / 1000))

        far.enter()
        servers = [(udp, (FAR, 7000)), (ws, ("127.0.0.1", 7001)), (wt, ("127.0.0.1", 7002)),
                   (rtc, ("127.0.0.1", 7003))]
        ends = [End(bound(address), tally, []) for tally, address in servers]
        identity = {"cert": "cert.pem", "key": "key.pem"}
        routes: dict[str, object] = {
            "ws": {"listen": f"ws://{FAR}:8443", "upstream": "udp://127.0.0.1:7001"},
            "wt": {"listen": f"wt://{FAR}:8443", "upstream": "udp://127.0.0.1:7002", "tls": identity},
            "rtc": {"listen": [f"ws://{FAR}:8348", f"rtc://{FAR}:4434"], "upstream": "udp://127.0.0.1:7003"},
        }
        stack.enter_context(proxy(options.binary, folder / "far.yaml", routes))

        near.enter()
        routes = {
            "ws": {"listen": "udp://:7001", "upstream": f"ws://{FAR}:8443"},
            "wt": {"listen": "udp://:7002", "upstream": f"wt://{FAR}:8443", "tls": {"ca": "cert.pem"}},
        }
        stack.enter_context(proxy(options.binary, folder / "near.yaml", routes))
        bridge = stack.enter_context(subprocess.Popen(["node", RTC_CLIENT, "7003", f"ws://{FAR}:8348"]))
        stack.callback(bridge.kill)
        for _ in range(options.clients):
            ends += [End(bound(("0.0.0.0", 0)), tally, [address]) for tally, address in servers]
        play(ends, options.seconds)
    return tallies


def report(tallies: dict[str, Tally]) -> None:
    for name, tally in tallies.items():
        if not tally.ages:
            raise SystemExit(f"nothing arrived over {name}")
    udp = tallies["UDP"]
    print("| | Sent | Delivered | p50 age | × UDP | p99 age | × UDP |\n|---|---|---|---|---|---|---|")
    for name, tally in tallies.items():
        ages = [(tally.percentile(share), udp.percentile(share)) for share in (0.5, 0.99)]
        cells = " | ".join(f"{own:.1f} ms | {own / plain:.2f}" for own, plain in ages)
        print(f"| {name} | {tally.sent} | {len(tally.ages) / tally.sent:.1%} | {cells} |")
    for name in ["WebTransport", "WebRTC"]:
        if tallies[name].percentile(0.99) > GOAL * udp.percentile(0.99):
            raise SystemExit(f"{name}'s p99 age is over {GOAL} times that of UDP")
        # Dropping whatever is late would flatter the ages.
        if len(tallies[name].ages) < 0.95 * len(udp.ages):
            raise SystemExit(f"{name} delivered under 95% of what UDP did")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda name: Path(name).resolve(), help="tollbridge's path")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=4, help="for each transport")
    parser.add_argument("--loss", type=float, default=2, help="percent, each way")
    parser.add_argument("--delay", type=float, default=50, help="milliseconds, each way")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(measure(options, Path(folder)))


if __name__ == "__main__":
    main()
