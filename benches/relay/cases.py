"""How to start each relay, and how the load generator reaches it."""
import json
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WORK = Path(tempfile.gettempdir()) / "relay-compare"
FRONT, BRIDGE, MIDDLE, BACK = 28080, 28082, 28083, 29000
ROOM = 8
# What the load generator speaks to the bridge for each of these.
ENCRYPTED = {"wss": "ws", "wt": "udp", "rtc": "udp"}
OURS = r"(wss?|wt|rtc|udp|tcp)-(prefix|lan|udp|tcp)((?:\+lua|\+quake3|\+capture|\+deny|\+coalesce)*)"
# A client that keeps eight packets in flight sends far more than a game does.
UNLIMITED = {"packets_per_second": "off"}


class Case(NamedTuple):
    command: list[str]
    generator_arguments: str
    # A program beside the load generator that carries its packets on a transport which it does not speak.
    bridge: list[str] | None = None
    # Whether a session's first seconds differ from the rest, as they do for ours if a side is UDP.
    settles: bool = False


def write(name: str, text: str) -> str:
    (WORK / name).write_text(text)
    return str(WORK / name)


def compiled(name: str) -> str:
    source, binary = HERE / f"{name}.c", WORK / name
    if not binary.exists() or binary.stat().st_mtime < source.stat().st_mtime:
        subprocess.run(["cc", "-O2", "-o", binary, source], check=True)
    return str(binary)


@cache
def certificate() -> str:
    """A file that has the key too."""
    command = ("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=relay -keyout -"
               " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE")
    return write("cert.pem", subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout)


@cache
def openarena_trace() -> str:
    """Each datagram of a real client after its handshake, with the server's next one unless the client sent again."""
    capture = HERE.parents[1] / "tests/inspect/openarena.pcap"
    command = ["tshark", "-r", str(capture), "-T", "fields", "-e", "udp.dstport", "-e", "udp.payload"]
    rows = map(str.split, subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines())
    datagrams = [(port == "27960", bytes.fromhex(data)) for port, data in rows if not data.startswith("ffffffff")]
    with open(WORK / "openarena.trace", "wb") as file:
        for (is_request, request), (is_next_request, reply) in pairwise(datagrams):
            if is_request:
                file.writelines(struct.pack("<H", len(it)) + it for it in (request, b"" if is_next_request else reply))
    return file.name


def load_for(front: str, back: str) -> str:
    connect = f"{ENCRYPTED[front]}:127.0.0.1:{BRIDGE}" if front in ENCRYPTED else f"{front}:127.0.0.1:{FRONT}"
    if back == "lan":
        return f"--connect {connect} --path /?tollbridge=2 --room {ROOM}"
    prefix, echo = (" --prefix", "udp") if back == "prefix" else ("", back)
    return f"--connect {connect} --echo {echo}:127.0.0.1:{BACK}{prefix}"


def tollbridge(binary: str, front: str, back: str, extras: str, load: str) -> Case:
    route: dict = {"listen": f"{front}://127.0.0.1:{FRONT}"}
    if load == "saturated":
        route["limits"] = UNLIMITED
    if front == "rtc":
        route["listen"] = [f"ws://127.0.0.1:{FRONT}", route["listen"]]
    elif front in ENCRYPTED:
        route["tls"] = {"cert": certificate()}
    if back == "prefix":
        route |= {"upstream": "prefix", "allow": [f"udp://127.0.0.1:{BACK}"]}
    elif back == "lan":
        route["upstream"] = "lan"
    else:
        route["upstream"] = f"{back}://127.0.0.1:{BACK}"
    if "+capture" in extras:
        shutil.rmtree(WORK / "captures", ignore_errors=True)
        route["capture"] = {"dir": str(WORK / "captures")}
    if "+lua" in extras:
        route["scripts"] = [str(HERE.parent / "filter.lua")]
    if "+quake3" in extras:
        route["decoder"] = "quake3"
    if "+deny" in extras:
        route["clients"] = {"deny": ["127.64.0.0/10"]}  # the flood's sources
    config = {"workers": 1, "admin": {"listen": "127.0.0.1:28081"}, "routes": {"bench": route}}
    if "+coalesce" in extras:
        config["coalesce"] = "0.3ms"
    command = [binary, "run", write("tollbridge.yaml", json.dumps(config))]
    return Case(command, load_for(front, back), bridge(binary, front), settles=back == "udp")


def bridge(binary: str, front: str) -> list[str] | None:
    if front not in ENCRYPTED:
        return None
    if front == "rtc":
        return ["node", str(HERE / "rtc_client.mjs"), str(BRIDGE), f"ws://127.0.0.1:{FRONT}"]
    listen, upstream = ("tcp", "tls") if front == "wss" else ("udp", front)
    route = {"listen": f"{listen}://:{BRIDGE}", "upstream": f"{upstream}://127.0.0.1:{FRONT}", "tls": {"ca": certificate()}}
    config = {"workers": 1, "admin": "off", "routes": {"bridge": route | {"limits": UNLIMITED}}}
    return [binary, "run", write("bridge.yaml", json.dumps(config))]


def nginx(listen_options: str = "", upstream: int = BACK) -> list[str]:
    build = subprocess.run(["nginx", "-V"], check=True, capture_output=True, text=True).stderr
    modules = re.findall(r"--modules-path=(\S+)", build)[0]
    # It would otherwise log a line for each datagram of a flood.
    config = f"""load_module {modules}/ngx_stream_module.so; daemon off; master_process off; pid nginx.pid;
        error_log stderr emerg; events {{ worker_connections 20000; }}
        stream {{ server {{
            listen 127.0.0.1:{FRONT} {listen_options}; proxy_pass 127.0.0.1:{upstream};
            ssl_certificate {certificate()}; ssl_certificate_key {certificate()}; ssl_protocols TLSv1.3;
        }} }}"""
    return ["nginx", "-p", str(WORK), "-e", "stderr", "-c", write("nginx.conf", config)]


def nginx_and_floor(binary: str) -> Case:
    """The floor is nginx's child, so that the CPU time of both is counted."""
    both = f"{shlex.join([compiled('floor_relay'), 'ws', str(MIDDLE)])} & exec {shlex.join(nginx('ssl', MIDDLE))}"
    return Case(["sh", "-c", both], load_for("wss", "prefix"), bridge(binary, "wss"))


def secure_websocat(binary: str) -> Case:
    identity = str(WORK / "cert.p12")
    subprocess.run(["openssl", "pkcs12", "-export", "-in", certificate(), "-out", identity, "-passout", "pass:"], check=True)
    command = ["websocat", "-b", "-E", "--pkcs12-der", identity, f"wss-l:127.0.0.1:{FRONT}", f"udp:127.0.0.1:{BACK}"]
    return Case(command, load_for("wss", "udp"), bridge(binary, "wss"))


def haproxy() -> Case:
    lines = ["global", "nbthread 1", "maxconn 4096", "listen relay", "mode tcp", "timeout connect 5s",
             "timeout client 10m", "timeout server 10m", f"bind 127.0.0.1:{FRONT}", f"server echo 127.0.0.1:{BACK}", ""]
    return Case(["haproxy", "-db", "-f", write("haproxy.cfg", "\n".join(lines))], load_for("tcp", "tcp"))


def node() -> Case:
    if not (WORK / "node_modules/ws").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", WORK, "ws", "bufferutil"], check=True)
    script = write("node_relay.js", (HERE / "node_relay.js").read_text())
    return Case(["node", script, str(FRONT)], load_for("ws", "prefix") + " --warmup 2")  # lets V8 compile


def prepare(name: str, binary: str, load: str) -> Case:
    if ours := re.fullmatch(OURS, name):
        return tollbridge(binary, ours[1], ours[2], ours[3], load)
    front, back = f"127.0.0.1:{FRONT}", f"127.0.0.1:{BACK}"
    peers = {
        "floor-ws": lambda: Case([compiled("floor_relay"), "ws", str(FRONT)], load_for("ws", "prefix")),
        "floor-udp": lambda: Case([compiled("floor_relay"), "udp", str(FRONT), str(BACK)], load_for("udp", "udp")),
        "websocat": lambda: Case(["websocat", "-b", "-E", f"ws-l:{front}", f"udp:{back}"], load_for("ws", "udp")),
        "websocat-wss": lambda: secure_websocat(binary),
        "websockify": lambda: Case(["websockify", front, back], load_for("ws", "tcp")),
        "nginx-udp": lambda: Case(nginx("udp rcvbuf=4m"), load_for("udp", "udp")),
        "nginx-tcp": lambda: Case(nginx(), load_for("tcp", "tcp")),
        "nginx-wss": lambda: nginx_and_floor(binary),
        "haproxy": haproxy,
        "node": node,
    }
    if name not in peers:
        raise SystemExit(f"unknown case {name}: use ws-lan, udp-udp, tcp-tcp+lua, ... or one of {', '.join(peers)}")
    return peers[name]()
