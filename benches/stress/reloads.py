#!/usr/bin/env python3
"""Checks that a reload adds under 5 ms to a player's worst round trip, and that memory stays flat
over many reloads while pages are connected. docs/stress.md has the method."""

import statistics
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import rig
from neighbours import PLAYERS, QUIET, Record, in_subprocess, play, serve
from peers import UPGRADE, Loop, WsLink, dial
from rig import LOOPBACK, Checks, Proxy

SMALL_SCRIPT = "function on_packet(packet) if packet.len == 0 then packet:drop('empty') end end"
# 16,000 tables of 72 bytes, as many strings of 36, and a list of 256 KiB.
LARGE_SCRIPT = """local entries = {}
for number = 1, 16000 do entries[number] = { string.format("entry %05d", number) } end
function on_packet(packet) if not entries[packet.len] then packet:drop('size') end end"""
ROUTES = 1_000
FIRST_PORT = 10_000
MOST_ADDED_MS = 5.0
MOST_GROWTH = 1.05
PAGES = 100

HELLO = struct.pack(">BHI", 5, 0, 1)
OPEN_SOCKET = struct.pack(">BHBBH", 1, 1, 0, 0, 7) + b"game"
ECHO = struct.pack(">BH", 0, 1) + b"E"

Span = tuple[float, float]


class Page(WsLink):
    """A connection as tollbridge.js makes it."""

    def greet(self) -> None:
        self.is_ready = False
        self.write(UPGRADE.replace(b"GET / ", b"GET /?tollbridge=2 "))


def config(folder: str, listeners: list[str], server: int, script: str) -> dict[str, object]:
    file = Path(folder, "script.lua")
    file.write_text(script)
    route = {"upstream": f"udp://{LOOPBACK}:{server}", "scripts": [str(file)]}
    return {"workers": 1, "routes": {f"game{index}": route | {"listen": url} for index, url in enumerate(listeners)}}


def reload(proxy: Proxy) -> None:
    proxy.request("POST", "/api/v1/reload")


def worst_round_trip(records: list[Record], span: Span) -> float:
    """In milliseconds, of the packets that were sent within the span."""
    start, end = span
    return 1000 * max(
        took for it in records for number, took in it.round_trips.items() if start <= it.sent[number] < end
    )


def round_trips(program: Path, script: str, routes: int, reloads: int, checks: Checks) -> None:
    admin, server, *player_ports = rig.free_ports(4)
    ports = dict(zip(PLAYERS, player_ports))
    listeners = [f"{transport}://{LOOPBACK}:{port}" for transport, port in ports.items()] + [
        f"ws://{LOOPBACK}:{ports['ws']}/game{index}" if index % 2 else f"udp://{LOOPBACK}:{FIRST_PORT + index}"
        for index in range(len(ports), routes)
    ]
    reloading: list[Span] = []
    quiet: list[Span] = []
    durations, worker_cpu = [], []
    with (
        tempfile.TemporaryDirectory(prefix="reloads-") as folder,
        in_subprocess(serve, server),
        rig.run_proxy(program, Path(folder), admin, config(folder, listeners, server, script)) as proxy,
        in_subprocess(play, ports) as players,
    ):
        time.sleep(QUIET)
        for _ in range(reloads):
            start, cpu_at_start = time.monotonic(), proxy.worker_cpu_milliseconds()
            reload(proxy)
            durations.append(time.monotonic() - start)
            # The worker frees the old routes after the reload has been answered.
            time.sleep(durations[-1] + 0.2)
            middle, cpu_at_middle = time.monotonic(), proxy.worker_cpu_milliseconds()
            time.sleep(middle - start)
            reloading.append((start, middle))
            quiet.append((middle, time.monotonic()))
            worker_cpu.append((cpu_at_middle - cpu_at_start) - (proxy.worker_cpu_milliseconds() - cpu_at_middle))
        players.send("stop")
        records: list[Record] = list(players.recv().values())

    calm, busy = ([worst_round_trip(records, span) for span in spans] for spans in (quiet, reloading))
    added = statistics.median(busy) - statistics.median(calm)
    for name, worst in (("quiet", calm), ("reloading", busy)):
        print(f"     worst round trip, {name}: {statistics.median(worst):.1f} ms, and at most {max(worst):.1f}")
    duration, cpu = 1000 * statistics.median(durations), statistics.median(worker_cpu)
    print(f"     a reload takes {duration:.0f} ms, and {cpu:.1f} ms of the worker's CPU time")
    checks.that(added < MOST_ADDED_MS, f"a reload adds {added:.1f} ms to the worst round trip")
    checks.equal("packets lost", sum(record.lost() for record in records), 0)
    checks.equal("players cut off", sum(record.is_cut_off for record in records), 0)


def memory(program: Path, reloads: int, checks: Checks) -> None:
    admin, server, port = rig.free_ports(3)
    loop, pages, echoes, samples = Loop(), list[Page](), list[bytes](), []

    def wait_until(is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 10
        while not is_done() and time.monotonic() < deadline:
            loop.turn(0.1)

    def hear(frame: bytes) -> None:
        if frame == ECHO:
            echoes.append(frame)

    def connect() -> None:
        page = Page(loop, dial("ws", f"127.0.2.{len(pages) + 1}", port), hear, lambda: None)
        pages.append(page)
        wait_until(lambda: page.is_ready)
        page.send(HELLO, OPEN_SOCKET, ECHO)
        wait_until(lambda: len(echoes) == len(pages))

    listeners = [f"ws://{LOOPBACK}:{port}"]
    with (
        tempfile.TemporaryDirectory(prefix="reloads-") as folder,
        in_subprocess(serve, server),
        rig.run_proxy(program, Path(folder), admin, config(folder, listeners, server, LARGE_SCRIPT)) as proxy,
    ):
        for number in range(reloads):
            # Each page meets another version of the route, and would keep that one in memory.
            if number < reloads // 2 and len(pages) <= 2 * PAGES * number / reloads:
                connect()
            reload(proxy)
            loop.turn(0)
            samples.append(proxy.memory())
        echoes.clear()
        for page in pages:
            page.send(ECHO)
        wait_until(lambda: len(echoes) == len(pages))
        checks.equal("pages that are still answered", len(echoes), len(pages))

    tenth = reloads // 10
    first, middle, last = (statistics.median(samples[at * tenth : (at + 1) * tenth]) for at in (0, 5, 9))
    per_page = 1024 * (middle - first) / len(pages)
    print(f"     {first:.1f} MiB at first, {middle:.1f} once all pages are connected, {last:.1f} at the end")
    checks.that(per_page < 256, f"a page adds {per_page:.0f} KiB, so it keeps no old script")
    checks.that(last / middle <= MOST_GROWTH, f"memory then grows {last / middle:.2f} times")


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="large-script, many-routes or memory")
    parser.add_argument("--reloads", type=int, metavar="N", help="in each case; 20 by default, and 1,000 for memory")
    options = parser.parse_args()
    program, count, checks = options.tollbridge, options.reloads, Checks()
    cases = {
        "large-script": lambda: round_trips(program, LARGE_SCRIPT, len(PLAYERS), count or 20, checks),
        "many-routes": lambda: round_trips(program, SMALL_SCRIPT, ROUTES, count or 20, checks),
        "memory": lambda: memory(program, max(count or 1_000, 10), checks),
    }
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {', '.join(unknown)}")
    rig.isolate()
    rig.need_descriptors(8_192)
    for name in options.cases or cases:
        print(name, flush=True)
        cases[name]()
    checks.exit()


if __name__ == "__main__":
    main()
