"""The soak's own counts of what it sent and received, and the checks of the proxy's counts against them."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from rig import LOOPBACK, Checks, Metrics


@dataclass
class Flow:
    """One direction of one route."""

    sent: int = 0
    doomed: Counter[str] = field(default_factory=Counter)
    arrived: int = 0
    arrived_bytes: int = 0
    # Drops of datagrams that the test did not send.
    strays: Counter[str] = field(default_factory=Counter)

    def receive(self, packet: bytes) -> None:
        self.arrived += 1
        self.arrived_bytes += len(packet)


@dataclass
class Route:
    # The transport of its clients, or `rooms`.
    name: str
    port: int
    server_port: int
    up: Flow = field(default_factory=Flow)
    down: Flow = field(default_factory=Flow)
    endings: Counter[str] = field(default_factory=Counter)
    mishaps: Counter[str] = field(default_factory=Counter)

    def flows(self) -> dict[str, Flow]:
        """By sender. In a room, every packet is from a client."""
        return {"client": self.up} if self.name == "rooms" else {"client": self.up, "server": self.down}


# Counts by what they are of: `packets`, `bytes`, `captured`, or the reason for a drop.
Tally = Counter[str]


def note_strays(routes: list[Route], log: Path) -> None:
    """A listener's last words to a bridge that has exited may reach a new session that has been given its port."""
    listeners = {f"{LOOPBACK}:{route.port}" for route in routes}
    with log.open() as lines:
        drops = [json.loads(line) for line in lines if '"reason":"unsolicited"' in line]
    for route in routes:
        senders = [drop["server"] for drop in drops if drop["route"] == route.name]
        route.down.strays = Counter("unsolicited" for sender in senders if sender in listeners)
        for sender in senders:
            print(f"A session on {route.name} dropped a datagram from {sender}.", flush=True)


def expected_tallies(routes: list[Route]) -> dict[str, Tally]:
    tallies = {}
    for route in routes:
        for sender, flow in route.flows().items():
            forwarded = Tally(packets=flow.arrived, bytes=flow.arrived_bytes)
            tallies[f"{route.name}, from {sender}s"] = forwarded + flow.doomed + flow.strays
        tallies[route.name] = Tally(captured=route.up.sent + route.down.sent)
    return tallies


def metered_tallies(routes: list[Route], metrics: Metrics) -> dict[str, Tally]:
    tallies = {}
    for route in routes:
        for sender in route.flows():
            labels = {"route": route.name, "sender": sender}
            forwarded = Tally(packets=metrics.total("packets_total", **labels), bytes=metrics.total("bytes_total", **labels))
            dropped = Tally(metrics.by_reason("dropped_packets_total", **labels))
            tallies[f"{route.name}, from {sender}s"] = forwarded + dropped
        tallies[route.name] = Tally(captured=metrics.total("capture_packets_total", route=route.name))
    return tallies


@dataclass
class Reading:
    """Both sides' counts, at a moment when no packet is in flight."""

    expected: dict[str, Tally]
    metered: dict[str, Tally]

    @classmethod
    def of(cls, routes: list[Route], metrics: Metrics) -> "Reading":
        return cls(expected_tallies(routes), metered_tallies(routes, metrics))


def check_arrivals(checks: Checks, route: Route) -> None:
    checks.that(route.up.sent > 0 and not route.mishaps,
                f"{route.name}: {route.endings.total()} sessions, with mishaps: {dict(route.mishaps) or 'none'}")
    for sender, flow in route.flows().items():
        checks.equal(f"{route.name}, from {sender}s: arrived, of {flow.sent} sent",
                     flow.arrived, flow.sent - flow.doomed.total())


def check_metrics(checks: Checks, first: Reading, last: Reading) -> None:
    for name in last.expected:
        metered, expected = last.metered[name] - first.metered[name], last.expected[name] - first.expected[name]
        checks.equal(f"{name}: metrics", dict(sorted(metered.items())), dict(sorted(expected.items())))


def check_access_log(checks: Checks, routes: list[Route], log: Path) -> None:
    """A session's own counts go with it through an upgrade, so these are of the whole run."""
    packets: Counter[tuple[str, str]] = Counter()
    drops: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    endings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    with log.open() as lines:
        for session in map(json.loads, lines):
            name = session["route"]
            endings[name][session["reason"]] += 1
            for sender, count in session["packets"].items():
                packets[name, sender] += count
            for drop in session["drops"]:
                drops[name, drop["from"]][drop["reason"]] += drop["count"]
    for route in routes:
        checks.equal(f"{route.name}: logged endings", dict(endings[route.name]), dict(route.endings))
        for sender, flow in route.flows().items():
            key, what = (route.name, sender), f"{route.name}, from {sender}s: logged"
            # A packet that follows its session's end is among the drops alone.
            checks.equal(f"{what} packets", packets[key] + drops[key]["session_closed"], flow.sent)
            checks.equal(f"{what} drops", dict(drops[key]), dict(flow.doomed + flow.strays))
