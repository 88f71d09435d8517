"""The soak's clients on TLS, WebTransport and WebRTC, and in rooms. They come in waves.

A wave is one run of relaybench, whose packets are all echoed. For a transport that relaybench does not speak, the
wave has a bridge, which gives each of its UDP clients a connection of that kind.
"""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import LOOPBACK
from soak_books import Route

RELAY = Path(__file__).resolve().parents[1] / "relay"
NAMES = ["wss", "tls", "wt", "rtc", "rooms"]
# An upgrade tells these clients to resume. tollbridge.js would, but relaybench and the WebRTC bridge cannot.
CANNOT_RESUME = {"rtc", "rooms"}
# These exit without closing their WebSockets.
ABRUPT = {"rtc", "rooms"}
ROOM, RATE, SIZE = 8, 4, 100
# Below the ports that the kernel hands out, or a player might take one between two waves.
FIRST_PORT = 21000
# All clients of a wave have one address.
LIMITS = dict.fromkeys(["sessions_per_ip", "connects_per_second"], "off")
PATIENCE = 60


def routes() -> list[Route]:
    """The port after a route's server is its bridge's."""
    return [Route(name, FIRST_PORT + 3 * index, FIRST_PORT + 3 * index + 1) for index, name in enumerate(NAMES)]


def settings(route: Route) -> dict[str, object]:
    address, server = f"{LOOPBACK}:{route.port}", f"udp://{LOOPBACK}:{route.server_port}"
    common: dict[str, object] = {"upstream": server, "limits": LIMITS}
    match route.name:
        case "rooms":
            return common | {"listen": f"ws://{address}", "upstream": "lan", "lan": {"rooms_per_ip": "off"}, "resume": "off"}
        case "rtc":
            return common | {"listen": [f"ws://{address}", f"rtc://{address}"], "resume": "off"}
        case _:
            return common | {"listen": f"{route.name}://{address}", "tls": {"cert": "cert.pem", "key": "key.pem"}}


def prepare(folder: Path) -> None:
    subprocess.run(["cc", "-O2", "-o", folder / "relaybench", RELAY / "relaybench.c"], check=True)
    request = ("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
               f" -subj /CN=soak -addext subjectAltName=IP:{LOOPBACK} -addext basicConstraints=critical,CA:FALSE")
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)


def is_bound(port: int) -> bool:
    return f": 0100007F:{port:04X} " in Path("/proc/net/udp").read_text()


@dataclass
class Waves:
    program: Path
    folder: Path
    clients: int

    @contextmanager
    def bridge(self, route: Route, port: int) -> Iterator[None]:
        if route.name == "rtc":
            command = ["node", str(RELAY / "rtc_client.mjs"), str(port), f"ws://{LOOPBACK}:{route.port}"]
        else:
            upstream, file = f"{route.name}://{LOOPBACK}:{route.port}", self.folder / f"bridge-{route.name}.json"
            bridge = {"listen": f"udp://{LOOPBACK}:{port}", "upstream": upstream, "tls": {"ca": "cert.pem"}, "limits": LIMITS}
            file.write_text(json.dumps({"workers": 1, "admin": "off", "drain": "0s", "routes": {"bridge": bridge}}))
            command = [str(self.program), "run", str(file)]
        log = self.folder / f"bridge-{route.name}.log"
        with log.open("w") as sink, subprocess.Popen(command, stderr=sink) as process:
            try:
                deadline = time.monotonic() + PATIENCE
                while not is_bound(port):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise SystemExit(f"the {route.name} bridge did not start:\n{log.read_text()}")
                    time.sleep(0.25)
                yield
            finally:
                process.terminate()

    def run(self, route: Route, seconds: float) -> None:
        """Runs one wave, and enters it in the route's books."""
        load = f"--block --warmup 0 --duration {seconds} --clients {self.clients} --rate {RATE} --size {SIZE}"
        with ExitStack() as stack:
            if route.name == "rooms":
                load += f" --connect ws:{LOOPBACK}:{route.port} --path /?tollbridge=2 --room {ROOM}"
            else:
                stack.enter_context(self.bridge(route, route.server_port + 1))
                load += f" --connect udp:{LOOPBACK}:{route.server_port + 1} --echo udp:{LOOPBACK}:{route.server_port}"
            done = subprocess.run([self.folder / "relaybench", *load.split()],
                                  check=False, capture_output=True, text=True, timeout=seconds + PATIENCE)
        if done.returncode:
            raise SystemExit(f"a wave on {route.name} failed: {done.stderr.strip() or done.stdout.strip()}")
        result = json.loads(done.stdout)
        if lost := result["total_sent"] - result["total_received"]:
            print(f"A wave on {route.name} had no answer to {lost} packets.", flush=True)
        # An answer shows that a packet has arrived each way. In a room, a client sends the answer too.
        for flow in route.up, (route.up if route.name == "rooms" else route.down):
            flow.sent += result["total_sent"]
            flow.arrived += result["total_received"]
            flow.arrived_bytes += result["total_received"] * SIZE
        route.endings["client_error" if route.name in ABRUPT else "client_closed"] += self.clients
