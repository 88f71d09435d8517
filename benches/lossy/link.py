"""Two network namespaces, and a link between them that delays and loses IP packets.

The link is a forwarder between two TUN devices, so that it needs no netem in the kernel.
"""

import ctypes
import fcntl
import multiprocessing
import os
import random
import select
import struct
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

CLONE_NEWNET = 0x4000_0000
TUNSETIFF = 0x4004_54CA
IFF_TUN, IFF_NO_PI = 0x0001, 0x1000
LIBC = ctypes.CDLL(None, use_errno=True)


class Host:
    """A new namespace, with loopback and one end of the link, and no other route."""

    def __init__(self, address: str) -> None:
        if LIBC.unshare(CLONE_NEWNET) != 0:
            raise SystemExit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        self.address = address
        self.namespace = os.open("/proc/self/ns/net", os.O_RDONLY)
        self.device = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self.device, TUNSETIFF, struct.pack("16sH22x", b"lossy", IFF_TUN | IFF_NO_PI))
        for command in ["link set lo up", f"addr add {address}/24 dev lossy", "link set lossy up"]:
            subprocess.run(["ip", *command.split()], check=True)

    def enter(self) -> None:
        """Sockets and processes that are made from now on are on this host."""
        if LIBC.setns(self.namespace, CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "setns")


@contextmanager
def lossy_link(a: Host, b: Host, loss: float, delay: float) -> Iterator[None]:
    """`loss` is from 0 to 1 and `delay` is in seconds. Both apply to each direction."""
    forwarder = multiprocessing.get_context("fork").Process(
        target=forward, args=(a.device, b.device, loss, delay), daemon=True
    )
    forwarder.start()
    try:
        yield
    finally:
        forwarder.kill()


def forward(a: int, b: int, loss: float, delay: float) -> None:
    under_way: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait = max(0.0, under_way[0][0] - time.monotonic()) if under_way else None
        for source in select.select([a, b], [], [], wait)[0]:
            packet = os.read(source, 2048)
            if random.random() >= loss:
                under_way.append((time.monotonic() + delay, b if source == a else a, packet))
        while under_way and under_way[0][0] <= time.monotonic():
            _, target, packet = under_way.popleft()
            os.write(target, packet)
