#!/usr/bin/env python3
"""Checks that a list of a million entries applies within two seconds, adds under 5 ms to a player's worst
round trip, and is held once. docs/stress.md has the method."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from ipaddress import IPv4Address
from pathlib import Path

import rig
from neighbours import PLAYERS, QUIET, Record, in_subprocess, play, serve
from reloads import MOST_ADDED_MS, Span, worst_round_trip
from rig import LOOPBACK, Checks, Proxy

ENTRIES = 1_000_000
CHANGES = 6
MOST_SECONDS = 2.0
SCRIPT = "function on_packet(packet, session) if lists.big:has(session.ip) then packet:drop('listed') end end"
# Random addresses from 1.0.0.0 up to 127.0.0.0, so that none is a player's.
KINDS: dict[str, Callable[[], str]] = {
    "names": lambda: f"Player_{random.getrandbits(40):x}",
    "addresses": lambda: str(IPv4Address(random.randrange(1 << 24, 127 << 24))),
    "ranges": lambda: f"{IPv4Address(random.randrange(1 << 20, 127 << 20) << 4)}/28",
}


def config(folder: Path, ports: dict[str, int], server: int, workers: int) -> dict[str, object]:
    (folder / "script.lua").write_text(SCRIPT)
    listeners = [f"{transport}://{LOOPBACK}:{port}" for transport, port in ports.items()]
    route = {"listen": listeners, "upstream": f"udp://{LOOPBACK}:{server}", "scripts": ["script.lua"]}
    routes = {"game": route | {"clients": {"deny": ["list:big"]}}}
    return {"workers": workers, "lists": {"big": "big.txt"}, "routes": routes}


def wait_for_change(proxy: Proxy, changes: int) -> None:
    deadline = time.monotonic() + 30
    while proxy.log.read_text().count("a list has changed") < changes:
        if time.monotonic() > deadline:
            raise SystemExit("the list did not apply")
        time.sleep(0.02)


def change(program: Path, texts: list[bytes], checks: Checks) -> None:
    """Each change replaces every entry, by renaming and in place in turn."""
    admin, server, *player_ports = rig.free_ports(4)
    ports = dict(zip(PLAYERS, player_ports))
    changing: list[Span] = []
    quiet: list[Span] = []
    with tempfile.TemporaryDirectory(prefix="lists-") as name, in_subprocess(serve, server):
        folder = Path(name)
        (folder / "big.txt").write_bytes(texts[0])
        with (
            rig.run_proxy(program, folder, admin, config(folder, ports, server, 1)) as proxy,
            in_subprocess(play, ports) as players,
        ):
            time.sleep(QUIET)
            for number in range(1, CHANGES + 1):
                written = folder / ("next.txt" if number % 2 else "big.txt")
                written.write_bytes(texts[number % 2])
                start = time.monotonic()
                if number % 2:
                    written.rename(folder / "big.txt")
                wait_for_change(proxy, number)
                middle = time.monotonic()
                time.sleep(middle - start)
                changing.append((start, middle))
                quiet.append((middle, time.monotonic()))
            players.send("stop")
            records: list[Record] = list(players.recv().values())
            checks.equal("entries", proxy.metrics().total("list_entries"), ENTRIES)

    for how, spans in (("by renaming", changing[::2]), ("in place", changing[1::2])):
        took = max(end - start for start, end in spans)
        checks.that(took < MOST_SECONDS, f"a change {how} applies in full within {took:.2f} s")
    calm, busy = ([worst_round_trip(records, span) for span in spans] for spans in (quiet, changing))
    added = statistics.median(busy) - statistics.median(calm)
    print(f"     worst round trip: {max(calm):.1f} ms when quiet, and {max(busy):.1f} during a change")
    checks.that(added < MOST_ADDED_MS, f"a change adds {added:.1f} ms to the worst round trip")
    checks.equal("packets lost", sum(record.lost() for record in records), 0)


def memory(program: Path, text: bytes, workers: int) -> float:
    admin, server, port = rig.free_ports(3)
    with tempfile.TemporaryDirectory(prefix="lists-") as name:
        folder = Path(name)
        (folder / "big.txt").write_bytes(text)
        with rig.run_proxy(program, folder, admin, config(folder, {"udp": port}, server, workers)) as proxy:
            time.sleep(QUIET)
            return proxy.memory()


def main() -> None:
    program, checks = rig.arguments(__doc__).parse_args().tollbridge, Checks()
    rig.isolate()
    random.seed(1)
    for kind, entry in KINDS.items():
        print(kind, flush=True)
        texts = ["".join(entry() + "\n" for _ in range(ENTRIES)).encode() for _ in range(2)]
        change(program, texts, checks)
        one, eight = (memory(program, texts[0], workers) - memory(program, b"", workers) for workers in (1, 8))
        checks.that(eight < 1.5 * one, f"the list takes {one:.0f} MiB with one worker, and {eight:.0f} with eight")
    checks.exit()


if __name__ == "__main__":
    main()
