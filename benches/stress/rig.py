"""The proxy under test, a network of its own to run in, and the checks that are made of it."""

import argparse
import json
import os
import re
import resource
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"
ISOLATED = "TOLLBRIDGE_STRESS_ISOLATED"


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tollbridge", type=binary, default="target/dist/tollbridge", metavar="BIN")
    return parser


def binary(name: str) -> Path:
    if not (Path(name).is_file() and os.access(name, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return Path(name).resolve()


def isolate() -> bool:
    """Starts this program again in a namespace that has only loopback. False if it cannot."""
    if ISOLATED in os.environ:
        return True
    as_root = ["--map-root-user"] if os.geteuid() else []
    enter = ["unshare", "--net", *as_root, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *enter, "true"], check=False, capture_output=True).returncode:
        print("No network namespace could be made, so this runs on the host's loopback.")
        return False
    os.execvpe(enter[0], [*enter, sys.executable, *sys.argv], os.environ | {ISOLATED: "1"})


def need_descriptors(count: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < count:
        raise SystemExit(f"this needs {count} descriptors, and `ulimit -Hn` is {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def free_ports(count: int) -> list[int]:
    """Each is free for both TCP and UDP."""
    ports: set[int] = set()
    while len(ports) < count:
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            tcp.bind((LOOPBACK, 0))
            try:
                udp.bind(tcp.getsockname())
            except OSError:
                continue
            ports.add(tcp.getsockname()[1])
    return list(ports)


def kernel_drops(counters: tuple[str, ...] = ("InErrors", "NoPorts")) -> int:
    """The namespace's datagrams that found a full buffer (InErrors) or a closed port (NoPorts)."""
    lines = Path("/proc/net/snmp").read_text().splitlines()
    udp = dict(zip(*(line.split() for line in lines if line.startswith("Udp:"))))
    return sum(int(udp[counter]) for counter in counters)


class Checks:
    def __init__(self) -> None:
        self.failed = 0

    def that(self, holds: bool, claim: str) -> None:
        print(f"{'ok  ' if holds else 'FAIL'} {claim}", flush=True)
        self.failed += not holds

    def equal(self, what: str, found: object, wanted: object) -> None:
        self.that(found == wanted, f"{what}: {found}" + ("" if found == wanted else f", not {wanted}"))

    def exit(self) -> None:
        sys.exit(f"Failed checks: {self.failed}" if self.failed else 0)


class Metrics:
    """One scrape. The label `from` is spelled `sender`."""

    def __init__(self, text: str) -> None:
        self.series = [
            (name, dict(re.findall(r'(\w+)="(.*?)"', labels.replace('from="', 'sender="'))), float(value))
            for name, labels, value in re.findall(r"^tollbridge_(\w+)(\S*) (\S+)$", text, re.MULTILINE)
        ]

    def by_reason(self, name: str, **wanted: str) -> dict[str, int]:
        sums: Counter[str] = Counter()
        for found, labels, value in self.series:
            if found == name and wanted.items() <= labels.items():
                sums[labels.get("reason", "")] += int(value)
        return dict(+sums)

    def total(self, name: str, **wanted: str) -> int:
        return sum(self.by_reason(name, **wanted).values())


def memory_of(pid: int) -> float:
    """In MiB, without the program's own file, which the kernel pages in and out as it likes."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s+(\d+)", status))) / 1024


def is_running(pid: int) -> bool:
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@dataclass
class Proxy:
    process: subprocess.Popen[bytes]
    admin: int
    log: Path
    # The processes that upgrades have started.
    successors: list[int] = field(default_factory=list)

    @property
    def pid(self) -> int:
        """Of the process that serves."""
        return self.successors[-1] if self.successors else self.process.pid

    def upgrade(self, program: Path) -> dict[str, Any]:
        command = [str(program), "upgrade", "--admin", f"{LOOPBACK}:{self.admin}", "--json"]
        summary = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        self.successors.append(summary["pid"])
        return summary

    def request(self, method: str, path: str) -> str:
        connection = HTTPConnection(LOOPBACK, self.admin, timeout=60)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            body = response.read().decode()
        finally:
            connection.close()
        if response.status >= 300:
            raise OSError(f"{method} {path} gave {response.status}: {body}")
        return body

    def metrics(self) -> Metrics:
        return Metrics(self.request("GET", "/metrics"))

    def sessions(self, query: str) -> dict[str, Any]:
        return json.loads(self.request("GET", f"/api/v1/sessions?{query}"))

    def memory(self) -> float:
        return memory_of(self.pid)

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def worker_cpu_milliseconds(self) -> float:
        """Of the worker threads, more finely than clock ticks give it."""
        nanoseconds = 0
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if (task / "comm").read_text().startswith("worker-"):
                    nanoseconds += int((task / "schedstat").read_text().split()[0])
        return nanoseconds / 1e6


@contextmanager
def run_proxy(
    program: Path, folder: Path, admin: int, config: dict[str, object], open_files: int | None = None
) -> Iterator[Proxy]:
    file, log = folder / "tollbridge.json", folder / "tollbridge.log"
    file.write_text(json.dumps(config | {"admin": {"listen": f"{LOOPBACK}:{admin}"}}))
    limit = ["prlimit", f"--nofile={open_files}"] if open_files else []
    with log.open("w") as sink:
        process = subprocess.Popen([*limit, str(program), "run", str(file), "--log-format", "json"], stderr=sink)
    try:
        deadline = time.monotonic() + 30
        while '"message":"ready"' not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"the proxy did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield Proxy(process, admin, log)
    finally:
        if process.poll() is not None:
            print(f"The proxy ended with status {process.returncode}:\n{log.read_text()[-2000:]}")
        process.kill()
        process.wait()
