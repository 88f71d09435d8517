#!/usr/bin/env python3
"""Measure Tollbridge beside the floors and its peers in one run, and hold it to its goals.

Prints the tables of docs/performance.md, and exits with 1 if a goal is missed.
"""
import argparse
import shutil
from collections.abc import Iterator
from itertools import chain, product

from compare import Medians, add_options, compare

CPU, MEMORY = "cpu_us_per_packet", "pss_kib_per_client"
# Those that are compared run close together in time, since the machine's speed drifts.
FAMILIES = [
    ["floor-ws", "ws-prefix", "ws-prefix+lua", "ws-prefix+capture", "ws-prefix+coalesce", "websocat", "node"],
    ["floor-udp", "udp-udp", "udp-udp+lua", "udp-udp+capture", "udp-udp+coalesce", "udp-udp+lua+two", "nginx-udp"],
    ["tcp-tcp", "nginx-tcp", "haproxy", "ws-tcp", "websockify"],
]
LIGHT = ["floor-ws", "ws-prefix", "ws-prefix+lua", "websocat", "floor-udp", "udp-udp", "udp-udp+lua", "nginx-udp",
         "tcp-tcp", "nginx-tcp", "haproxy"]
ROOMS = ["floor-ws", "ws-prefix", "ws-lan"]
# Ours, the best of which peers, the load, and the most that ours may cost beside it.
SPEED = [
    ("ws-prefix", ["floor-ws"], "paced", 1.15),
    ("ws-prefix", ["floor-ws"], "saturated", 1.2),
    ("udp-udp", ["floor-udp"], "paced", 1.15),
    ("udp-udp", ["floor-udp"], "saturated", 1.2),
    ("ws-prefix+lua", ["websocat"], "paced", 1.0),
    ("ws-prefix+lua", ["websocat"], "saturated", 1.0),
    ("ws-prefix+lua", ["node"], "saturated", 1 / 2.5),
    ("udp-udp+lua", ["nginx-udp"], "paced", 1.0),
    ("udp-udp+lua", ["nginx-udp"], "saturated", 1.0),
    ("tcp-tcp", ["nginx-tcp", "haproxy"], "paced", 1.0),
    ("tcp-tcp", ["nginx-tcp", "haproxy"], "saturated", 1.0),
    ("ws-tcp", ["websockify"], "saturated", 1 / 8),
    ("ws-lan", ["ws-prefix"], "rooms", 1.3),
]
KIB = {"ws-prefix": 8, "ws-prefix+lua": 10, "udp-udp": 8, "udp-udp+lua": 10, "tcp-tcp": 8}
IDLE = ["idle-800", "idle-8000"]
PEERS = {"nginx": "nginx-light libnginx-mod-stream", "haproxy": "haproxy", "websockify": "websockify", "node": "npm"}

Row = list[str]


def figures(medians: Medians) -> Iterator[Row]:
    def cell(load: str, name: str, figure: str) -> str:
        return f"{medians[load, name][figure]:.{1 if figure == CPU else 0}f}" if (load, name) in medians else ""

    yield ["CPU µs per packet", "Light", "Paced", "Saturated", "Paced round trip, µs: median", "p99"]
    for name in chain(*FAMILIES):
        cpu = [cell(load, name, CPU) for load in ("light", "paced", "saturated")]
        yield [f"`{name}`", *cpu, cell("paced", name, "p50_us"), cell("paced", name, "p99_us")]


def room_figures(medians: Medians) -> Iterator[Row]:
    yield ["Rooms load", "CPU µs per packet", "Round trip, µs: median", "p99", "Lost"]
    for name in ROOMS:
        row = medians["rooms", name]
        yield [f"`{name}`", f"{row[CPU]:.1f}", *(f"{row[figure]:.0f}" for figure in ("p50_us", "p99_us", "lost"))]


def goals(medians: Medians) -> Iterator[Row]:
    yield ["Path", "Against", "Load", "At most", "Measured", "Met"]
    for name, peers, load, most in SPEED:
        ratio = medians[load, name][CPU] / min(medians[load, peer][CPU] for peer in peers)
        against = ", ".join(f"`{peer}`" for peer in peers)
        yield [f"`{name}`", against, load, f"{most:.3g}×", f"{ratio:.2f}×", "yes" if ratio <= most else "no"]
    for name, most in KIB.items():
        sizes = [medians[load, name][MEMORY] for load in IDLE]
        shown = ", ".join(f"{size:.1f}" for size in sizes)
        yield [f"`{name}`", "", "800, 8,000 idle", f"{most} KiB", shown, "yes" if max(sizes) <= most else "no"]


def show(rows: list[Row]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    print(lines[0], "|---" * len(rows[0]) + "|", *lines[1:], "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    options = parser.parse_args()
    advice = {name: f"apt-get install {packages}" for name, packages in PEERS.items()}
    advice["websocat"] = "cargo install websocat"
    if missing := [f"{name} is missing: {how}" for name, how in advice.items() if not shutil.which(name)]:
        raise SystemExit("\n".join(missing))

    medians: Medians = {}
    for family, load in product(FAMILIES, ("light", "paced", "saturated")):
        runs = [(load, name) for name in family if load != "light" or name in LIGHT]
        medians |= compare(runs, options.tollbridge, options.rounds)
    medians |= compare([("rooms", name) for name in ROOMS], options.tollbridge, options.rounds)
    # Memory hardly varies.
    medians |= compare([(load, name) for load in IDLE for name in KIB], options.tollbridge, 1)
    verdicts = list(goals(medians))
    show(list(figures(medians)))
    show(list(room_figures(medians)))
    show(verdicts)
    for (load, name), row in medians.items():
        if row["lost"]:
            print(f"{name} lost {row['lost']:.0f} packets in the median {load} round")
    raise SystemExit(any(row[-1] == "no" for row in verdicts) or medians["rooms", "ws-lan"]["lost"] > 0)


if __name__ == "__main__":
    main()
