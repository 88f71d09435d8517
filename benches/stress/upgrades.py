#!/usr/bin/env python3
"""Checks that 1,000 sessions at 30 packets a second go through ten upgrades in a row with no packet
lost, no source port changed and their Lua state intact. docs/stress.md has the method."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import rig
from rig import LOOPBACK, Checks, Proxy

RELAYBENCH = Path(__file__).resolve().parents[1] / "relay/relaybench.c"
# The transport of each route's clients, and that of its server.
ROUTES = {"udp": "udp", "tcp": "tcp", "ws": "udp"}
RATE = 30
SECONDS_BETWEEN = 1.0
MOST_PAUSE_MS = 100.0
# relaybench numbers each client's packets from 0, in their second four bytes.
SCRIPT = """function on_packet(packet, session)
  local state = session.state
  state.count = (state.count or 0) + 1
  if session.transport ~= "tcp" and packet:unpack("=I4", 5) ~= state.count - 1 then packet:drop("miscounted") end
end"""


def source_ports(servers: set[int], ports: list[int]) -> set[tuple[str, int]]:
    """Those of the TCP connections to `servers`, and of the UDP sockets that are not connected and have none of
    the known `ports`. The clients' UDP sockets are connected."""
    found = set()
    for protocol in ["tcp", "udp"]:
        for line in Path(f"/proc/net/{protocol}").read_text().splitlines()[1:]:
            local, remote = (int(address.partition(":")[2], 16) for address in line.split()[1:3])
            if remote in servers or (protocol == "udp" and remote == 0 and local not in ports):
                found.add((protocol, local))
    return found


def upgrade(program: Path, proxy: Proxy) -> dict[str, float]:
    command = [str(program), "upgrade", "--admin", f"{LOOPBACK}:{proxy.admin}", "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def run(program: Path, folder: Path, sessions: int, count: int, checks: Checks) -> None:
    subprocess.run(["cc", "-O2", "-o", folder / "relaybench", RELAYBENCH], check=True)
    (folder / "count.lua").write_text(SCRIPT)
    admin, *ports = rig.free_ports(1 + 2 * len(ROUTES))
    listeners, servers = dict(zip(ROUTES, ports)), dict(zip(ROUTES, ports[len(ROUTES) :]))
    # All clients have one address.
    limits = dict.fromkeys(["sessions_per_ip", "connects_per_second", "packets_per_second_per_ip"], "off")
    routes = {
        front: {
            "listen": f"{front}://{LOOPBACK}:{listeners[front]}",
            "upstream": f"{back}://{LOOPBACK}:{servers[front]}",
            "scripts": [{"file": "count.lua", "from": "client"}],
            "limits": limits,
        }
        for front, back in ROUTES.items()
    }
    with rig.run_proxy(program, folder, admin, {"routes": routes}) as proxy:
        loads = {
            front: subprocess.Popen(
                [
                    *[str(folder / "relaybench"), "--sleep", "--connect", f"{front}:{LOOPBACK}:{listeners[front]}"],
                    *["--echo", f"{back}:{LOOPBACK}:{servers[front]}", "--rate", str(RATE)],
                    *["--clients", str((sessions + index) // len(ROUTES))],
                    *["--duration", str(count * (SECONDS_BETWEEN + 1) + 5)],
                ],
                stdout=subprocess.PIPE,
            )
            for index, (front, back) in enumerate(ROUTES.items())
        }
        while proxy.metrics().total("sessions_active") < sessions and all(it.poll() is None for it in loads.values()):
            time.sleep(0.1)
        time.sleep(2)
        before, upgrades, dropped = source_ports(set(servers.values()), ports), [], 0
        for _ in range(count):
            time.sleep(SECONDS_BETWEEN)
            dropped += proxy.metrics().total("dropped_packets_total")
            upgrades.append(upgrade(program, proxy))
        time.sleep(SECONDS_BETWEEN)
        dropped += proxy.metrics().total("dropped_packets_total")
        after = source_ports(set(servers.values()), ports)
        checks.that(all(it.poll() is None for it in loads.values()), "the load outlasted the upgrades")
        results = {front: json.loads(load.communicate()[0]) for front, load in loads.items()}

    checks.equal("sessions that each upgrade moved", {it["sessions"] for it in upgrades}, {sessions})
    checks.equal("source ports that stayed the same", len(before & after), sessions)
    checks.equal("packets that the proxy or the script dropped", dropped, 0)
    for front, result in results.items():
        checks.equal(f"{front}: lost or damaged of {result['sent']}", result["lost"] + result["corrupt"], 0)
        print(f"     round trip: median {result['p50_us'] / 1000:.2f} ms, p99.9 {result['p999_us'] / 1000:.0f} ms")
    pauses = [it["pause_seconds"] * 1000 for it in upgrades]
    claim = f"the longest pause was {max(pauses):.0f} ms, and the median {statistics.median(pauses):.0f} ms"
    checks.that(max(pauses) < MOST_PAUSE_MS, claim)


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--upgrades", type=int, default=10)
    options, checks = parser.parse_args(), Checks()
    rig.isolate()
    rig.need_descriptors(6 * options.sessions + 2048)
    with tempfile.TemporaryDirectory() as folder:
        run(options.tollbridge, Path(folder), options.sessions, options.upgrades, checks)
    checks.exit()


if __name__ == "__main__":
    main()
