#!/usr/bin/env python3
"""5,000 sessions come and go through reloads. Checks that memory and descriptors level off, and
that every packet is accounted for. docs/stress.md has the rules."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import rig
from crowd import ANSWER_TIMEOUT, Crowd, Route
from peers import Loop, serve_tcp, serve_udp
from rig import LOOPBACK, Checks, Metrics, Proxy

HERE = Path(__file__).resolve().parent
SESSIONS = 5000
RELOAD_EVERY = 3
UDP_IDLE = 60
CAPTURE_SIZE = 8 << 20
ROSTER = 10_000
# How far the last quarter's median may be above the second's.
GROWTH = 0.05


@dataclass
class Sample:
    quarter: int
    memory: float
    descriptors: int
    live: int
    closed: int
    captured: int


def config(routes: list[Route]) -> dict[str, object]:
    def settings(route: Route) -> dict[str, object]:
        server = "tcp" if route.transport == "tcp" else "udp"
        own: dict[str, dict[str, object]] = {"tcp": {"framing": "u16be"}, "udp": {"limits": {"idle": f"{UDP_IDLE}s"}}}
        return own.get(route.transport, {}) | {
            "listen": f"{route.transport}://{LOOPBACK}:{route.port}",
            "upstream": f"{server}://{LOOPBACK}:{route.server_port}",
            "clients": {"shared": []},
            "decoder": "soak.yaml",
            "scripts": ["soak.lua"],
            "capture": {"dir": f"captures/{route.transport}", "max_size": CAPTURE_SIZE},
        }

    return {"workers": 2, "routes": {route.transport: settings(route) for route in routes}}


def size_of(folder: Path) -> int:
    while True:
        try:
            return sum([file.stat().st_size for file in sorted(folder.iterdir(), reverse=True)])
        except FileNotFoundError:
            continue  # The proxy has just deleted the oldest.


def operate(proxy: Proxy, captures: Path, seconds: float, stop: Callable[[], bool]) -> list[Sample]:
    """Takes a sample and reloads, again and again."""
    start, samples, reported = time.monotonic(), [], 0
    while (elapsed := time.monotonic() - start) < seconds and not stop():
        sample = Sample(
            quarter=1 + int(4 * elapsed / seconds),
            memory=proxy.memory(),
            descriptors=proxy.descriptors(),
            live=proxy.metrics().total("sessions_active"),
            closed=proxy.sessions("state=closed&limit=1")["total"],
            captured=max(map(size_of, captures.iterdir())),
        )
        samples.append(sample)
        if elapsed >= 60 * reported:
            print(f"{reported:3} min {sample.memory:7.1f} MiB {sample.descriptors:6} descriptors"
                  f" {sample.live:6} live {sample.closed:6} closed", flush=True)
            reported += 1
        proxy.request("POST", "/api/v1/reload")
        time.sleep(RELOAD_EVERY - (time.monotonic() - start) % RELOAD_EVERY)
    return samples


def run_until(loop: Loop, is_done: Callable[[], bool], seconds: float = float("inf")) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        loop.turn(0)
        time.sleep(0.01)  # Waking for each packet would cost more than the packets do.


def soak(proxy: Proxy, loop: Loop, routes: list[Route], captures: Path, seconds: float) -> list[Sample]:
    crowd = Crowd(loop, routes, SESSIONS)
    with ThreadPoolExecutor() as threads:
        operator = threads.submit(operate, proxy, captures, seconds, lambda: crowd.is_leaving)
        try:
            run_until(loop, operator.done)
        finally:
            crowd.is_leaving = True
    run_until(loop, lambda: crowd.present == 0, 2 * ANSWER_TIMEOUT)
    for _ in range(2 * UDP_IDLE):
        is_empty = proxy.metrics().total("sessions_active") == 0
        run_until(loop, lambda: False, 1)
        if is_empty:
            break
    return operator.result()


def check_levels(checks: Checks, samples: list[Sample]) -> None:
    second, last = ([sample for sample in samples if sample.quarter == quarter] for quarter in (2, 4))
    if not (second and last):
        return checks.that(False, "the run is too short to have quarters")
    checks.that(second[0].closed >= ROSTER,
                f"closed sessions after a quarter: {second[0].closed}; the run must be long enough for {ROSTER}")
    live = statistics.median(sample.live for sample in second + last)
    checks.that(live >= 0.9 * SESSIONS, f"live sessions: {live:.0f}, for {SESSIONS} players")
    for name, unit in ("memory", " MiB"), ("descriptors", ""):
        before, after = (statistics.median(getattr(sample, name) for sample in part) for part in (second, last))
        checks.that(after <= before * (1 + GROWTH),
                    f"{name}: {before:.1f}{unit} in the second quarter, {after:.1f} in the last:"
                    f" {after / before - 1:+.1%}, of at most {GROWTH:+.0%}")
    captured = max(sample.captured for sample in samples)
    checks.that(CAPTURE_SIZE / 2 < captured <= CAPTURE_SIZE, f"largest capture: {captured} bytes, of {CAPTURE_SIZE}")


def check_books(checks: Checks, route: Route, metrics: Metrics) -> None:
    name = route.transport
    for sender, flow in ("client", route.up), ("server", route.down):
        forwarded = metrics.total("packets_total", route=name, sender=sender)
        size = metrics.total("bytes_total", route=name, sender=sender)
        dropped = metrics.by_reason("dropped_packets_total", route=name, sender=sender)
        checks.equal(f"{name}, from {sender}s: forwarded and dropped", forwarded + sum(dropped.values()), flow.sent)
        checks.equal(f"{name}, from {sender}s: drops", dropped, dict(flow.doomed))
        checks.equal(f"{name}, from {sender}s: packets and bytes that arrived",
                     (flow.arrived, flow.arrived_bytes), (forwarded, size))
    checks.equal(f"{name}: captured", metrics.total("capture_packets_total", route=name), route.up.sent + route.down.sent)
    checks.equal(f"{name}: endings", metrics.by_reason("sessions_closed_total", route=name), dict(route.endings))
    checks.equal(f"{name}: players' mishaps", dict(route.mishaps), {})


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    is_isolated = rig.isolate()
    rig.need_descriptors(16_384)

    admin, *ports = rig.free_ports(7)
    routes = [Route(transport, ports.pop(), ports.pop()) for transport in ("ws", "udp", "tcp")]
    loop, checks = Loop(), Checks()
    for route in routes:
        (serve_tcp if route.transport == "tcp" else serve_udp)(loop, route.server_port, route.serve)

    with tempfile.TemporaryDirectory(prefix="soak-") as name:
        folder = Path(name)
        for file in "soak.lua", "soak.yaml":
            shutil.copy(HERE / file, folder)
        with rig.run_proxy(options.tollbridge, folder, admin, config(routes)) as proxy:
            start, at_rest = time.monotonic(), proxy.descriptors()
            samples = soak(proxy, loop, routes, folder / "captures", 60 * options.minutes)
            elapsed, left_open, metrics = time.monotonic() - start, proxy.descriptors() - at_rest, proxy.metrics()
            print(f"Of a core, the proxy used {proxy.cpu_seconds() / elapsed:.0%}"
                  f" and this program {time.process_time() / elapsed:.0%}."
                  f" The players were at most {loop.most_overdue:.1f} s behind.")

    check_levels(checks, samples)
    checks.that(left_open <= len(routes), f"descriptors left open: {left_open}, of at most a capture file a route")
    checks.equal("reloads", metrics.total("reloads_total", result="success"), len(samples))
    for route in routes:
        check_books(checks, route, metrics)
    if is_isolated:
        checks.equal("datagrams that the kernel dropped", rig.kernel_drops(), 0)
    checks.exit()


if __name__ == "__main__":
    main()
