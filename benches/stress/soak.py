#!/usr/bin/env python3
"""Sessions come and go on every transport and in rooms, through reloads and upgrades. Checks that memory and
descriptors level off, and that every packet is accounted for. docs/stress.md has the rules."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import rig
import soak_books
import soak_waves
from crowd import ANSWER_TIMEOUT, Crowd, serve
from peers import LINKS, Loop, serve_tcp, serve_udp
from rig import LOOPBACK, Checks
from soak_books import Reading, Route
from soak_operator import Operator, Sample
from soak_waves import ROOM, Waves

HERE = Path(__file__).resolve().parent
UDP_IDLE = 60
CAPTURE_SIZE = 8 << 20
ROSTER = 10_000
PLAYERS_PER_WAVE_CLIENT = 50
# The sockets that join a process which an upgrade started to the first one.
LIFELINES = 2
# How far the last quarter's median may be above the second's.
GROWTH = 0.05


def crowd_settings(route: Route) -> dict[str, object]:
    server = "tcp" if route.name == "tcp" else "udp"
    own: dict[str, dict[str, object]] = {"tcp": {"framing": "u16be"}, "udp": {"limits": {"idle": f"{UDP_IDLE}s"}}}
    return own.get(route.name, {}) | {
        "listen": f"{route.name}://{LOOPBACK}:{route.port}",
        "upstream": f"{server}://{LOOPBACK}:{route.server_port}",
        "decoder": "soak.yaml",
        "scripts": ["soak.lua"],
    }


def config(routes: list[Route]) -> dict[str, object]:
    def settings(route: Route) -> dict[str, object]:
        return (crowd_settings if route.name in LINKS else soak_waves.settings)(route) | {
            "clients": {"shared": []},
            "capture": {"dir": f"captures/{route.name}", "max_size": CAPTURE_SIZE},
        }

    return {"workers": 2, "access_log": "access.log", "routes": {route.name: settings(route) for route in routes}}


def run_until(loop: Loop, is_done: Callable[[], bool], seconds: float = float("inf")) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        loop.turn(0)
        time.sleep(0.01)  # Waking for each packet would cost more than the packets do.


def soak(operator: Operator, upgrades: int) -> tuple[Reading, Reading]:
    """Returns the readings from after the last upgrade, and from after the last session."""
    crowd, loop = operator.crowd, operator.crowd.loop
    with ThreadPoolExecutor() as threads:
        reloads, waves = threads.submit(operator.sample_and_reload), threads.submit(operator.send_waves, upgrades)
        try:
            run_until(loop, lambda: reloads.done() or waves.done())
        finally:
            crowd.is_leaving = True
        run_until(loop, waves.done)
    reloads.result()
    first = waves.result()
    run_until(loop, lambda: crowd.present == 0, 2 * ANSWER_TIMEOUT)
    for _ in range(2 * UDP_IDLE):
        is_empty = operator.proxy.metrics().total("sessions_active") == 0
        run_until(loop, lambda: False, 1)
        if is_empty:
            break
    return first, operator.read_at_rest()


def check_levels(checks: Checks, samples: list[Sample], players: int) -> None:
    second, last = ([sample for sample in samples if sample.quarter == quarter] for quarter in (2, 4))
    if not (second and last):
        return checks.that(False, "the run is too short to have quarters")
    checks.equal("processes that served after the first quarter", len({sample.pid for sample in second + last}), 1)
    checks.that(second[0].closed >= ROSTER,
                f"closed sessions after a quarter: {second[0].closed}; the run must be long enough for {ROSTER}")
    live = statistics.median(sample.live for sample in second + last)
    checks.that(live >= 0.9 * players, f"live sessions: {live:.0f}, for {players} players")
    levels = {"memory": "MiB of memory", "first_memory": "MiB in the first process", "descriptors": "descriptors"}
    for key, name in levels.items():
        before, after = (statistics.median(getattr(sample, key) for sample in part) for part in (second, last))
        checks.that(after <= before * (1 + GROWTH),
                    f"{name}: {before:.1f} in the second quarter, {after:.1f} in the last:"
                    f" {after / before - 1:+.1%}, of at most {GROWTH:+.0%}")
    captured = max(sample.captured for sample in samples)
    checks.that(CAPTURE_SIZE / 2 < captured <= CAPTURE_SIZE, f"largest capture: {captured} bytes, of {CAPTURE_SIZE}")


def check_processes(checks: Checks, operator: Operator, upgrades: int, at_rest: int) -> None:
    proxy = operator.proxy
    checks.equal("upgrades that the waves outlasted", operator.upgrades_amid_waves, upgrades)
    checks.equal("replaced processes that still run, other than the first",
                 list(filter(rig.is_running, proxy.successors[:-1])), [])
    checks.equal("reloads of the last process", proxy.metrics().total("reloads_total", result="success"),
                 sum(sample.pid == proxy.pid for sample in operator.samples))
    # Each route has a capture file, and each earlier process may have left a socket for its WebTransport clients.
    left_open, most = proxy.descriptors() - at_rest, len(operator.routes) + LIFELINES + upgrades
    checks.that(left_open <= most, f"descriptors left open: {left_open}, of at most {most}")


def print_costs(operator: Operator) -> None:
    elapsed, times = operator.elapsed(), os.times()
    served = elapsed - operator.serves_since
    print(f"Of a core, the last process used {operator.proxy.cpu_seconds() / served:.0%},"
          f" this program {time.process_time() / elapsed:.0%}"
          f" and the waves {(times.children_user + times.children_system) / elapsed:.0%}."
          f" The players were at most {operator.crowd.loop.most_overdue:.1f} s behind."
          f" There were {len(operator.samples)} reloads.")


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--players", type=int, default=5000)
    parser.add_argument("--upgrades", type=int, default=5)
    options = parser.parse_args()
    if min(options.players, options.upgrades) < 1:
        parser.error("--players and --upgrades must be at least 1")
    is_isolated = rig.isolate()
    rig.need_descriptors(16_384)

    admin, *ports = rig.free_ports(1 + 2 * len(LINKS))
    crowd_routes = [Route(transport, ports.pop(), ports.pop()) for transport in LINKS]
    routes, loop, checks = crowd_routes + soak_waves.routes(), Loop(), Checks()
    for route in crowd_routes:
        (serve_tcp if route.name == "tcp" else serve_udp)(loop, route.server_port, partial(serve, route))

    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"The logs are in {folder}, which stays if the test fails.", flush=True)
    for file in "soak.lua", "soak.yaml":
        shutil.copy(HERE / file, folder)
    soak_waves.prepare(folder)
    waves = Waves(options.tollbridge, folder, ROOM * max(1, options.players // PLAYERS_PER_WAVE_CLIENT // ROOM))
    with rig.run_proxy(options.tollbridge, folder, admin, config(routes)) as proxy:
        time.sleep(1)  # Lets the start finish.
        at_rest = proxy.descriptors()
        operator = Operator(proxy, Crowd(loop, crowd_routes, options.players), waves, routes, 60 * options.minutes)
        readings = soak(operator, options.upgrades)
        print_costs(operator)
        check_processes(checks, operator, options.upgrades, at_rest)
        check_levels(checks, operator.samples, options.players)
        for route in routes:
            soak_books.check_arrivals(checks, route)
        soak_books.check_access_log(checks, routes, folder / "access.log")
        soak_books.check_metrics(checks, *readings)

    if is_isolated:
        # The proxy's last words to a bridge that has exited find a closed port.
        checks.equal("datagrams that found a full buffer", rig.kernel_drops(("InErrors",)), 0)
    if not checks.failed:
        shutil.rmtree(folder)
    checks.exit()


if __name__ == "__main__":
    main()
