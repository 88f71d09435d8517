"""The soak's players and servers, and their own counts of what they sent and received.

A packet's kind decides its fate, so the books can say what the proxy must have counted. Each beat
ends with an Echo, and a player does nothing more until that is back. So no buffer holds more than
two packets of a session, and when one ends, nothing is in flight but what its ending sends.
"""

import random
import struct
import time
from enum import IntEnum
from ipaddress import IPv4Address

from peers import LINKS, Loop, dial
from soak_books import Route

HEADER = struct.Struct("<HIB")
BEAT = 2.0
# In seconds: most play, and some are gone before the proxy counts them as players.
STAY, GLANCE = (15.0, 55.0), (0.0, 4.0)
ANSWER_TIMEOUT = 120.0
FIRST_ADDRESS, ADDRESSES = IPv4Address("127.1.0.0"), 250 << 16
ENDINGS = {
    "ws": ["client_closed", "client_error", "quit"],
    "udp": ["idle"] + 5 * ["quit"],
    "tcp": ["client_closed", "client_error", "quit", "server_closed"],
}


class Kind(IntEnum):
    ECHO = 1  # answered
    TELL = 2  # not answered
    CHEAT = 3  # dropped by the script
    SECRET = 4  # answered, and the answer is dropped by the script
    QUIT = 5  # the script closes the session
    SERVER_CLOSE = 6  # the server closes it
    GARBAGE = 255  # dropped by the decoder


def serve(route: Route, packet: bytes) -> list[bytes] | None:
    route.up.receive(packet)
    _, _, kind = HEADER.unpack_from(packet)
    if kind not in (Kind.ECHO, Kind.SECRET):
        return None if kind == Kind.SERVER_CLOSE else []
    route.down.sent += 1
    if kind == Kind.SECRET:
        route.down.doomed["secret"] += 1
    return [packet]


class Crowd:
    """Keeps this many players connected, each from an address that is new to the proxy."""

    def __init__(self, loop: Loop, routes: list[Route], size: int) -> None:
        self.loop, self.random = loop, random.Random(1)
        self.joined = self.present = 0
        self.is_leaving = self.is_held = False
        for seat in range(size):
            self.fill_seat(routes[seat % len(routes)], STAY[0] * seat / size)

    def fill_seat(self, route: Route, delay: float) -> None:
        def join() -> None:
            if not self.is_leaving:
                self.joined += 1
                self.present += 1
                Player(self, route, self.joined)

        self.loop.after(delay, join)


class Player:
    def __init__(self, crowd: Crowd, route: Route, number: int) -> None:
        self.crowd, self.route, self.number, self.random = crowd, route, number, crowd.random
        self.seq, self.is_leaving, self.has_played = 0, False, False
        self.awaited: bytes | None = None
        self.heard = time.monotonic()
        self.leaves = self.heard + self.random.uniform(*(GLANCE if self.random.random() < 0.15 else STAY))
        sock = dial(route.name, str(FIRST_ADDRESS + number % ADDRESSES), route.port)
        self.link = LINKS[route.name](crowd.loop, sock, self.hear, self.end)
        crowd.loop.after(0.1, self.beat)

    def beat(self) -> None:
        if not self.link.is_open:
            return
        now = time.monotonic()
        self.crowd.loop.after(BEAT * self.random.uniform(0.5, 1.5), self.beat)
        if self.crowd.is_held:
            return
        if self.awaited or self.is_leaving or not self.link.is_ready:
            if now > self.heard + ANSWER_TIMEOUT:
                self.route.mishaps["no answer"] += 1
                self.is_leaving = True
                self.link.close()
        elif self.has_played and (now > self.leaves or self.crowd.is_leaving):
            self.leave()
        else:
            self.play()

    def play(self) -> None:
        extras = [(Kind.CHEAT, "cheat"), (Kind.GARBAGE, "malformed"), (Kind.SECRET, None), (Kind.TELL, None)]
        packets = [self.packet(*self.random.choice(extras))] if self.random.random() < 0.2 else []
        self.awaited, self.has_played = self.packet(Kind.ECHO), True
        self.link.send(*packets, self.awaited)

    def leave(self) -> None:
        ending, self.is_leaving = self.random.choice(ENDINGS[self.route.name]), True
        self.route.endings[ending] += 1
        match ending, self.route.name:
            case "client_error", _:
                self.link.reset()
            case "server_closed", _:
                self.link.send(self.packet(Kind.SERVER_CLOSE))
            case "quit", "udp":
                self.link.leave(self.packet(Kind.QUIT, "quit"))
            case "quit", _:
                # In one write, so the proxy has already read the second packet when the session ends.
                self.link.send(self.packet(Kind.QUIT, "quit"), self.packet(Kind.TELL, "session_closed"))
            case _:
                self.link.leave(self.packet(Kind.TELL))

    def packet(self, kind: Kind, doom: str | None = None) -> bytes:
        self.seq += kind != Kind.GARBAGE
        self.route.up.sent += 1
        if doom:
            self.route.up.doomed[doom] += 1
        return HEADER.pack(self.seq, self.number, kind) + self.random.randbytes(self.random.randrange(8, 118))

    def hear(self, packet: bytes) -> None:
        self.route.down.receive(packet)
        if packet == self.awaited:
            self.awaited, self.heard = None, time.monotonic()
        else:
            self.route.mishaps["wrong answer"] += 1

    def end(self) -> None:
        if not self.is_leaving:
            self.route.mishaps["cut off"] += 1
        self.crowd.present -= 1
        self.crowd.fill_seat(self.route, 0)
