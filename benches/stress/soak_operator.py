"""What is done to the proxy during the soak, and when: samples, reloads, waves and upgrades."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import rig
from crowd import Crowd
from rig import Proxy
from soak_books import Reading, Route, note_strays
from soak_waves import CANNOT_RESUME, NAMES, Waves

RELOAD_EVERY = 3
# The second is for a wave that goes through an upgrade. Its server ends with it, so it must outlast the pause.
WAVE_SECONDS, LONG_WAVE_SECONDS = 10, 20
# The share of the run in which upgrades begin. The last process has the rest of the first quarter to warm up.
UPGRADE_SHARE = 0.15


@dataclass
class Sample:
    quarter: int
    pid: int
    memory: float
    first_memory: float
    descriptors: int
    live: int
    closed: int
    captured: int


def size_of(folder: Path) -> int:
    while True:
        try:
            return sum([file.stat().st_size for file in sorted(folder.iterdir(), reverse=True)])
        except FileNotFoundError:
            continue  # The proxy has just deleted the oldest.


@dataclass
class Operator:
    proxy: Proxy
    crowd: Crowd
    waves: Waves
    routes: list[Route]
    seconds: float
    start: float = field(default_factory=time.monotonic)
    # How far into the run the process that serves was started.
    serves_since: float = 0
    samples: list[Sample] = field(default_factory=list)
    upgrades_amid_waves: int = 0
    # Keeps samples and reloads out of an upgrade.
    turn: threading.Lock = field(default_factory=threading.Lock)

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def goes_on(self) -> bool:
        return self.elapsed() < self.seconds and not self.crowd.is_leaving

    def sample_and_reload(self) -> None:
        proxy, reported = self.proxy, 0
        while self.goes_on():
            with self.turn:
                sample = Sample(
                    quarter=1 + int(4 * self.elapsed() / self.seconds),
                    pid=proxy.pid,
                    memory=proxy.memory(),
                    first_memory=rig.memory_of(proxy.process.pid),
                    descriptors=proxy.descriptors(),
                    live=proxy.metrics().total("sessions_active"),
                    closed=proxy.sessions("state=closed&limit=1")["total"],
                    captured=max(map(size_of, (self.waves.folder / "captures").iterdir())),
                )
                proxy.request("POST", "/api/v1/reload")
            self.samples.append(sample)
            if self.elapsed() >= 60 * reported:
                print(f"{reported:3} min {sample.memory:7.1f} MiB {sample.descriptors:6} descriptors"
                      f" {sample.live:6} live {sample.closed:6} closed", flush=True)
                reported += 1
            time.sleep(RELOAD_EVERY - self.elapsed() % RELOAD_EVERY)

    def send_waves(self, upgrades: int) -> Reading:
        """Returns a reading from just after the last upgrade, since each one starts the metrics again."""
        for index in range(upgrades):
            while self.goes_on() and self.elapsed() < self.seconds * UPGRADE_SHARE * (index + 1) / upgrades - WAVE_SECONDS:
                self.send_round()
            if self.goes_on():
                self.upgrade_amid_round()
        self.crowd.is_held = True
        reading = self.read_at_rest()
        self.crowd.is_held = False
        while self.goes_on():
            self.send_round()
        return reading

    def send_round(self) -> None:
        """One wave on each route at once."""
        routes = [route for route in self.routes if route.name in NAMES]
        with ThreadPoolExecutor(len(routes)) as threads:
            list(threads.map(lambda route: self.waves.run(route, WAVE_SECONDS), routes))

    def upgrade_amid_round(self) -> None:
        routes = [route for route in self.routes if route.name in NAMES and route.name not in CANNOT_RESUME]

        def has_all_clients() -> bool:
            metrics = self.proxy.metrics()
            return all(metrics.total("sessions_active", route=route.name) >= self.waves.clients for route in routes)

        with ThreadPoolExecutor(len(routes)) as threads:
            earliest_end = self.elapsed() + LONG_WAVE_SECONDS
            waves = [threads.submit(self.waves.run, route, LONG_WAVE_SECONDS) for route in routes]
            while self.elapsed() < earliest_end:
                time.sleep(0.5)
                if has_all_clients():
                    break
            self.upgrade()
            self.upgrades_amid_waves += self.elapsed() < earliest_end
            for wave in waves:
                wave.result()

    def upgrade(self) -> None:
        with self.turn:
            self.serves_since = self.elapsed()
            summary = self.proxy.upgrade(self.waves.program)
        print(f"An upgrade at {self.serves_since:.0f} s moved {summary['sessions']} sessions,"
              f" with a pause of {summary['pause_seconds'] * 1000:.0f} ms.", flush=True)

    def read_at_rest(self) -> Reading:
        """Waits until no count has changed for two seconds."""
        earlier = None
        for _ in range(30):
            if (reading := Reading.of(self.routes, self.proxy.metrics())) == earlier:
                note_strays(self.routes, self.proxy.log)
                return Reading.of(self.routes, self.proxy.metrics())
            earlier = reading
            time.sleep(2)
        raise SystemExit("the counts still change a minute after the clients have stopped")
