#!/usr/bin/env python3
"""Loads 500, 1,000 and 3,000 routes. Checks that memory, start-up and a reload cost each route no
more among many than among few."""

import tempfile
import time
from pathlib import Path

from rig import (
    LOOPBACK,
    Checks,
    Proxy,
    arguments,
    free_ports,
    isolate,
    need_descriptors,
    run_proxy,
)

COUNTS = (500, 1_000, 3_000)
RELOADS = 5
FIRST_PORT = 10_000
# How much more a route may cost in the largest config than in the smallest. Quadratic growth gives 6.
TOLERANCE = 1.5


def config(count: int, shared_port: int | None) -> dict[str, object]:
    def listen(index: int) -> str:
        if shared_port:
            return f"ws://{LOOPBACK}:{shared_port}/game{index}"
        return f"udp://{LOOPBACK}:{FIRST_PORT + index}"

    routes = {f"game{index}": {"listen": listen(index), "upstream": f"udp://{LOOPBACK}:9"} for index in range(count)}
    return {"workers": 2, "routes": routes}


def cpu_milliseconds(proxy: Proxy) -> float:
    """Of the whole process, with the threads that loaded the routes and have ended."""
    # Linux makes the id of a process's CPU clock like this, as clock_getcpuclockid(3) does.
    return 1000 * time.clock_gettime(~proxy.process.pid << 3 | 2)


def measure(program: Path, count: int, is_shared: bool) -> dict[str, float]:
    admin, port = free_ports(2)
    routes = config(count, port if is_shared else None)
    with tempfile.TemporaryDirectory() as folder, run_proxy(program, Path(folder), admin, routes) as proxy:
        memory, start = proxy.memory(), cpu_milliseconds(proxy)
        for _ in range(RELOADS):
            proxy.request("POST", "/api/v1/reload")
        reload = (cpu_milliseconds(proxy) - start) / RELOADS
    return {"memory (MiB)": memory, "start (ms of CPU)": start, "reload (ms of CPU)": reload}


def main() -> None:
    options = arguments(__doc__).parse_args()
    isolate()
    need_descriptors(8_192)
    checks = Checks()
    for title, is_shared in (("one WebSocket port", True), ("a UDP port each", False)):
        print(f"{', '.join(map(str, COUNTS))} routes, {title}")
        results = [measure(options.tollbridge, count, is_shared) for count in COUNTS]
        for figure in results[0]:
            values = [result[figure] for result in results]
            shown = ", ".join(f"{value:.0f}" for value in values)
            ratios = " : ".join(f"{value / values[0]:.1f}" for value in values)
            is_linear = values[-1] / values[0] <= TOLERANCE * COUNTS[-1] / COUNTS[0]
            checks.that(is_linear, f"{figure}: {shown}, as {ratios}")
    checks.exit()


if __name__ == "__main__":
    main()
