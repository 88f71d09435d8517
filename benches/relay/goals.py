#!/usr/bin/env python3
"""Measure Tollbridge beside the floors and its peers in one run, and hold it to its goals.

Prints the tables of docs/performance.md, and exits with 1 if a goal is missed.
"""
import argparse
import shutil
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from compare import Medians, add_options, compare

CPU, MEDIAN, MEMORY = "cpu_us_per_packet", "p50_us", "pss_kib_per_client"
PLAYED = ("light", "paced")
LOADS = (*PLAYED, "saturated")
# Those that are compared run close together in time, since the machine's speed drifts.
FAMILIES = [
    ["floor-ws", "ws-prefix", "ws-prefix+lua", "websocat"],
    ["floor-udp", "udp-udp", "udp-udp+lua", "nginx-udp"],
    ["tcp-tcp", "nginx-tcp", "haproxy"],
    ["wss-prefix+lua", "nginx-wss", "websocat-wss", "wt-prefix+lua", "rtc-udp+lua"],
]
# These are measured under the paced load alone, with the family that has their first name.
PACED_ONLY = {"floor-ws": ["ws-prefix+capture", "ws-prefix+coalesce", "node"], "tcp-tcp": ["ws-tcp", "websockify"]}
# Its bridge cannot carry that load on a core that it shares.
LEFT_OUT = ("paced", "rtc-udp+lua")
OTHER_LOADS = {
    "openarena": ["floor-udp", "udp-udp", "udp-udp+quake3", "udp-udp+quake3+lua", "nginx-udp"],
    "rooms": ["ws-prefix", "ws-lan"],
}
FLOODED = ["udp-udp+lua", "udp-udp+lua+deny", "nginx-udp"]
MOST_FLOOD_LOSS = 0.001
MOST_ROOM_CPU = 1.3
KIB = {"ws-prefix": 8, "ws-prefix+lua": 10, "udp-udp": 8, "udp-udp+lua": 10, "tcp-tcp": 8, "wss-prefix+lua": 24}
IDLE = "idle-800"
PEERS = {"nginx": "nginx-light libnginx-mod-stream", "haproxy": "haproxy", "websockify": "websockify", "node": "npm",
         "tshark": "tshark"}

Row = list[str]


class Goal(NamedTuple):
    """The most that a case may cost beside the best of its peers: in CPU by load, and in round trip."""

    name: str
    peers: list[str]
    cpu: tuple[float, float, float]
    round_trip: float


GOALS = [
    Goal("ws-prefix", ["floor-ws"], (1.1, 1.1, 1.2), 1.1),
    Goal("udp-udp", ["floor-udp"], (1.1, 1.1, 1.2), 1.1),
    Goal("udp-udp+lua", ["nginx-udp"], (1, 1, 1), 1.05),
    Goal("ws-prefix+lua", ["websocat"], (0.9, 0.9, 0.9), 1),
    Goal("tcp-tcp", ["nginx-tcp", "haproxy"], (1, 1, 1), 1.05),
    Goal("wss-prefix+lua", ["nginx-wss"], (0.7, 0.7, 0.7), 1),
    Goal("wt-prefix+lua", ["wss-prefix+lua"], (2, 2, 2), 1.3),
    Goal("rtc-udp+lua", ["wss-prefix+lua"], (2, 2, 2), 1.3),
]


def against(value: float, most: float, text: str) -> str:
    """A miss is in bold."""
    return text if value <= most else f"**{text}**"


def figures(medians: Medians) -> Iterator[Row]:
    def cells(load: str, name: str) -> Row:
        row = medians.get((load, name))
        return [f"{row[CPU]:.1f}", f"{row[MEDIAN]:,.0f}"] if row else ["", ""]

    yield ["Case", "Light: CPU", "Round trip", "Paced: CPU", "Round trip", "Saturated: CPU", "Round trip"]
    for name in chain(*(family + PACED_ONLY.get(family[0], []) for family in FAMILIES)):
        yield [f"`{name}`", *chain(*(cells(load, name) for load in LOADS))]


def goals(medians: Medians) -> Iterator[Row]:
    def ratio(goal: Goal, load: str, figure: str, most: float) -> str:
        if (load, goal.name) == LEFT_OUT:
            return ""
        found = medians[load, goal.name][figure] / min(medians[load, peer][figure] for peer in goal.peers)
        return against(found, most, f"{found:.2f}")

    yield ["Case", "Against", "CPU: goal", "Light", "Paced", "Saturated", "Round trip: goal", "Light", "Paced"]
    for goal in GOALS:
        cpu = [ratio(goal, load, CPU, most) for load, most in zip(LOADS, goal.cpu)]
        round_trips = [ratio(goal, load, MEDIAN, goal.round_trip) for load in PLAYED]
        peers, limits = ", ".join(f"`{it}`" for it in goal.peers), ", ".join(f"{it:g}" for it in dict.fromkeys(goal.cpu))
        yield [f"`{goal.name}`", peers, limits, *cpu, f"{goal.round_trip:g}", *round_trips]


def other_load(medians: Medians, load: str) -> Iterator[Row]:
    yield ["Case", "CPU", "Round trip", "p99", "Lost"]
    for name in OTHER_LOADS[load]:
        row = medians[load, name]
        yield [f"`{name}`", f"{row[CPU]:.1f}", *(f"{row[figure]:,.0f}" for figure in (MEDIAN, "p99_us", "lost"))]


def flood(medians: Medians) -> Iterator[Row]:
    yield ["Case", "Flood, datagrams a second", "Players' loss", "Round trip", "p99", "Of a core"]
    for name in FLOODED:
        row = medians["flood", name]
        loss = row["lost"] / row["sent"]
        shown = against(loss, 1 if name == "nginx-udp" else MOST_FLOOD_LOSS, f"{loss:.2%}")
        times = (f"{row[figure]:,.0f}" for figure in (MEDIAN, "p99_us"))
        yield [f"`{name}`", f"{row['flood_per_s']:,.0f}", shown, *times, f"{row['cpu_percent']:.0f}%"]


def memory(medians: Medians) -> Iterator[Row]:
    yield ["Case", "Goal, KiB", "An idle session, KiB"]
    for name, most in KIB.items():
        size = medians[IDLE, name][MEMORY]
        yield [f"`{name}`", str(most), against(size, most, f"{size:.1f}")]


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
    groups = [[(load, name) for name in family + (PACED_ONLY.get(family[0], []) if load == "paced" else [])]
              for family in FAMILIES for load in LOADS]
    groups += [[(load, name) for name in names] for load, names in (OTHER_LOADS | {"flood": FLOODED}).items()]
    for runs in groups:
        medians |= compare([run for run in runs if run != LEFT_OUT], options.tollbridge, options.rounds)
    # Memory hardly varies.
    medians |= compare([(IDLE, name) for name in KIB], options.tollbridge, 1)
    others = (other_load(medians, load) for load in OTHER_LOADS)
    tables = [list(rows) for rows in (figures(medians), goals(medians), *others, flood(medians), memory(medians))]
    for table in tables:
        show(table)
    for (load, name), row in medians.items():
        if row["lost"] and load != "flood":
            print(f"{name} lost {row['lost']:.0f} packets in the median {load} round")
    room = medians["rooms", "ws-lan"]
    room_cpu = room[CPU] / medians["rooms", "ws-prefix"][CPU]
    print(f"ws-lan costs {room_cpu:.2f} times the CPU of ws-prefix, of at most {MOST_ROOM_CPU}")
    misses_rooms = room_cpu > MOST_ROOM_CPU or room["lost"] > 0
    raise SystemExit(misses_rooms or any("**" in cell for table in tables for row in table for cell in row))


if __name__ == "__main__":
    main()
