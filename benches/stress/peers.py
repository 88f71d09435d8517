"""Clients and servers on UDP, framed TCP and WebSocket, thousands to a thread."""

import heapq
import itertools
import select
import socket
import struct
import time
from collections.abc import Callable

from rig import LOOPBACK

UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: c3RyZXNzIHRoZSBwcm94eQ==\r\n\r\n"
)
BINARY, CLOSE, PING, PONG = 2, 8, 9, 10

# What a server answers to a packet. None hangs up.
Game = Callable[[bytes], list[bytes] | None]


class Loop:
    def __init__(self) -> None:
        self.epoll = select.epoll()
        self.readers: dict[int, Callable[[], None]] = {}
        self.timers: list[tuple[float, int, Callable[[], None]]] = []
        self.order = itertools.count()
        self.most_overdue = 0.0

    def watch(self, sock: socket.socket, reader: Callable[[], None]) -> None:
        self.readers[sock.fileno()] = reader
        self.epoll.register(sock, select.EPOLLIN)

    def close(self, sock: socket.socket) -> None:
        self.epoll.unregister(sock)
        del self.readers[sock.fileno()]
        sock.close()

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self.timers, (time.monotonic() + seconds, next(self.order), action))

    def turn(self, wait: float) -> None:
        for reader in [self.readers[fd] for fd, _ in self.epoll.poll(wait, len(self.readers) + 1)]:
            reader()
        now = time.monotonic()
        while self.timers and self.timers[0][0] <= now:
            due, _, action = heapq.heappop(self.timers)
            self.most_overdue = max(self.most_overdue, now - due)
            action()


def dial(transport: str, source: str, port: int) -> socket.socket:
    sock = socket.socket(type=socket.SOCK_DGRAM if transport == "udp" else socket.SOCK_STREAM)
    if transport != "udp":
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.bind((source, 0))
    sock.connect((LOOPBACK, port))
    return sock


def ws_frame(payload: bytes, opcode: int = BINARY) -> bytes:
    """For under 126 bytes. A mask of zeros leaves them as they are."""
    return struct.pack("BB4x", 0x80 | opcode, 0x80 | len(payload)) + payload


class Link:
    """One end of a UDP session. Its subclasses are those of streams."""

    def __init__(
        self, loop: Loop, sock: socket.socket, on_packet: Callable[[bytes], None], on_end: Callable[[], None]
    ) -> None:
        self.loop, self.sock, self.on_packet, self.on_end = loop, sock, on_packet, on_end
        self.is_open, self.unread = True, b""
        loop.watch(sock, self.read)
        self.greet()

    def greet(self) -> None:
        self.is_ready = True

    def send(self, *packets: bytes) -> None:
        for packet in packets:
            self.write(packet)

    def write(self, data: bytes) -> None:
        try:
            self.sock.sendall(data)
        except ConnectionError:
            self.close()

    def read(self) -> None:
        try:
            data = self.sock.recv(65536)
        except ConnectionError:
            data = b""
        if data:
            self.take(data)
        else:
            self.close()

    def take(self, data: bytes) -> None:
        self.on_packet(data)

    def leave(self, last: bytes) -> None:
        """Sends a packet, with the end of the session right behind it."""
        self.send(last)
        self.close()

    def reset(self) -> None:
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.loop.close(self.sock)
            self.on_end()


class TcpLink(Link):
    """Framed as `u16be`."""

    def send(self, *packets: bytes) -> None:
        self.write(b"".join(struct.pack(">H", len(packet)) + packet for packet in packets))

    def take(self, data: bytes) -> None:
        self.unread += data
        while self.is_open and len(self.unread) >= (end := 2 + int.from_bytes(self.unread[:2], "big")):
            packet, self.unread = self.unread[2:end], self.unread[end:]
            self.on_packet(packet)

    def leave(self, last: bytes) -> None:
        self.send(last)
        if self.is_open:
            self.sock.shutdown(socket.SHUT_WR)


class WsLink(Link):
    """A client whose messages are under 126 bytes, both ways."""

    def greet(self) -> None:
        self.is_ready = False
        self.write(UPGRADE)

    def send(self, *packets: bytes) -> None:
        self.write(b"".join(map(ws_frame, packets)))

    def take(self, data: bytes) -> None:
        self.unread += data
        if not self.is_ready:
            head, is_whole, rest = self.unread.partition(b"\r\n\r\n")
            if not is_whole:
                return
            if not head.startswith(b"HTTP/1.1 101"):
                return self.close()
            self.is_ready, self.unread = True, rest
        while self.is_open and len(self.unread) >= 2 and len(self.unread) >= (end := 2 + self.unread[1]):
            opcode, payload, self.unread = self.unread[0] & 15, self.unread[2:end], self.unread[end:]
            if opcode == PING:
                self.write(ws_frame(payload, PONG))
            elif opcode == CLOSE:
                self.close()
            else:
                self.on_packet(payload)

    def leave(self, last: bytes) -> None:
        self.write(ws_frame(last) + ws_frame(struct.pack(">H", 1000), CLOSE))


LINKS: dict[str, type[Link]] = {"ws": WsLink, "udp": Link, "tcp": TcpLink}


def serve_udp(loop: Loop, port: int, game: Game) -> None:
    sock = socket.socket(type=socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    sock.bind((LOOPBACK, port))

    def read() -> None:
        for _ in range(4096):
            try:
                packet, peer = sock.recvfrom(2048, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            for answer in game(packet) or []:
                sock.sendto(answer, peer)

    loop.watch(sock, read)


def serve_tcp(loop: Loop, port: int, game: Game) -> None:
    listener = socket.create_server((LOOPBACK, port), backlog=4096)
    listener.setblocking(False)

    def on_accept(sock: socket.socket) -> None:
        def answer(packet: bytes) -> None:
            if (answers := game(packet)) is None:
                link.close()
            elif answers:
                link.send(*answers)

        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link = TcpLink(loop, sock, answer, lambda: None)

    def accept() -> None:
        try:
            while True:
                on_accept(listener.accept()[0])
        except BlockingIOError:
            pass

    loop.watch(listener, accept)
