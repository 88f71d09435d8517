#!/usr/bin/env python3
"""What `tollbridge check` costs as its files grow, one dimension at a time.

Each input is made at a hundredth of its largest size, which is about the most that is usual, at a
tenth, and at all of it. The run fails if a tenfold step costs too much CPU time.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

# For each step. Linear work shows as a little over 10 once it outgrows a cache, and quadratic as 100.
MAX_RATIOS = (10, 15)
RUNS = 5
ENDS = "listen: 'ws://:1', upstream: 'udp://game:7777'"
HOOK = "function on_packet() end\n"

Files = dict[str, str]


@dataclass
class Dimension:
    name: str
    largest: int
    make: Callable[[int], Files]
    # Part of the error, for an input that has to be refused.
    refusal: str | None = None


def each(count: int, template: str, between: str = "") -> str:
    """Copies of the template, with `#` counting from 1."""
    return between.join(template.replace("#", str(n + 1)) for n in range(count))


def listed(count: int, template: str) -> str:
    return f"[{each(count, template, ', ')}]"


def routes(count: int, keys: str) -> Files:
    return {"config.yaml": "routes:\n" + each(count, f"  r#: {{{keys}}}\n")}


def route(keys: str) -> Files:
    return {"config.yaml": f"routes:\n  game: {{{keys}}}\n"}


def listeners(count: int, url: str) -> Files:
    return route(f"listen: {listed(count, url)}, upstream: 'udp://game:7777'")


def servers(count: int) -> Files:
    ours, theirs = listed(count, "'udp://:#'"), listed(count, "'udp://127.0.0.2:#'")
    return route(f"listen: {ours}, upstream: {theirs}")


def ranges(ports: int) -> Files:
    urls = [f"'udp://[::]:{n + 1}-{n + 160}'" for n in range(0, ports, 160)]
    return route(f"listen: [{', '.join(urls)}], upstream: 'udp://game:7777'")


def allow(count: int) -> Files:
    entries = listed(count, "udp://h#.io:1")
    return route(f"listen: 'ws://:1', upstream: path, allow: {entries}")


def tokens(files: Files, source: str) -> Files:
    return files | route(f"listen: 'ws://:1', upstream: token, tokens: {source}")


def token_lines(count: int) -> Files:
    return tokens({"tokens.txt": each(count, "token-#: 192.0.2.1:7777\n")}, "tokens.txt")


def token_files(count: int) -> Files:
    return tokens({f"tokens/{n}": f"{n}: 192.0.2.1:7777\n" for n in range(count)}, "tokens")


def trace(count: int) -> Files:
    head = "# tollbridge link trace 1\nseconds,sender,delay_ms,jitter_ms,loss_percent,stalled\n"
    rows = each(count, "#,client,24.0,2.0,0.0,0\n")
    return {"link.csv": head + rows} | route(f"{ENDS}, impair: {{trace: link.csv}}")


def schema(text: str, keys: str = "") -> Files:
    return {"game.yaml": f"protocol: game\n{text}"} | route(f"{ENDS}, decoder: game.yaml{keys}")


def messages(count: int, keys: str = "") -> Files:
    listing = each(count, "  M#: {id: #, fields: [x: u8]}\n")
    return schema(f"message: {{id: u16}}\nmessages:\n{listing}", keys)


def chosen_messages(count: int) -> Files:
    script = f", scripts: [{{file: a.lua, messages: {listed(count, 'M#')}}}]"
    return messages(count, script) | {"a.lua": HOOK}


def fields(count: int) -> Files:
    return schema(f"header: {listed(count, 'f#: u8')}\n")


def types(count: int) -> Files:
    return schema(f"header: {listed(count, 'f#: t#')}\ntypes:\n" + each(count, "  t#: [x: u8]\n"))


def enum(count: int) -> Files:
    return schema(f"header: [which: {{type: u32, enum: {listed(count, 'v#')}}}]\n")


def script(text: str) -> Files:
    return {"a.lua": text + HOOK} | route(f"{ENDS}, scripts: [a.lua]")


def modules(count: int) -> Files:
    return {f"m{n + 1}.lua": "return {}" for n in range(count)} | script(
        each(count, "require 'm#'\n")
    )


def unknown_types(count: int) -> Files:
    return schema("types:\n" + each(count, "  type#: [x: tipe#]\n"))


def unknown_messages(count: int) -> Files:
    script = f", scripts: [{{file: a.lua, messages: {listed(count, 'N#')}}}]"
    return messages(count, script) | {"a.lua": HOOK}


def secrets(count: int, template: str) -> Files:
    return {"config.yaml": f"wrong: [{each(count, template)}]\n"}


DIMENSIONS = [
    Dimension(
        "Routes", 10_000, lambda n: routes(n, "listen: 'udp://:#', upstream: 'udp://game:1'")
    ),
    Dimension(
        "Routes on one port",
        10_000,
        lambda n: routes(n, "listen: 'ws://:1/#', upstream: 'ws://localhost:1/0'"),
    ),
    Dimension(
        "Routes with a script",
        1_000,
        lambda n: routes(
            n, "listen: 'ws://:#', upstream: 'udp://game:1', scripts: 'builtin:max_size'"
        ),
    ),
    Dimension("Listeners", 16_000, lambda n: listeners(n, "'udp://:#'")),
    Dimension("Listeners on one port", 16_000, lambda n: listeners(n, "'ws://:1/#'")),
    Dimension("Listeners and servers", 16_000, servers),
    Dimension("Ports in ranges", 16_000, ranges),
    Dimension("`allow` entries", 50_000, allow),
    Dimension("Tokens", 500_000, token_lines),
    Dimension("Token files", 10_000, token_files),
    Dimension("Rows of a link trace", 250_000, trace),
    Dimension("Schema messages", 10_000, messages),
    Dimension("Schema messages that a script names", 10_000, chosen_messages),
    Dimension("Schema fields", 1_000, fields),
    Dimension("Schema types", 1_000, types),
    Dimension("Values of an enum", 90_000, enum),
    Dimension(
        "Lines of a script", 25_000, lambda n: script(each(n, "function f#(x) return x + # end\n"))
    ),
    Dimension("Required modules", 2_000, modules),
    Dimension(
        "Unknown keys", 40_000, lambda n: {"config.yaml": each(n, "wrong#: 1\n")}, "unknown key"
    ),
    Dimension("Unknown types", 1_000, unknown_types, "unknown type"),
    Dimension("Unknown messages", 10_000, unknown_messages, "unknown message"),
    Dimension(
        "Secrets to mask", 30_000, lambda n: secrets(n, "\n  {secret: 'hidden#'},"), "unknown key"
    ),
    Dimension(
        "Secrets to mask, on one line",
        30_000,
        lambda n: secrets(n, "{secret: 'hidden#'}, "),
        "unknown key",
    ),
    Dimension(
        "URLs to mask, on one line",
        30_000,
        lambda n: secrets(n, "'redis://game#', "),
        "unknown key",
    ),
]


def children_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def check(binary: Path, folder: Path, refusal: str | None) -> float:
    """The CPU seconds of one `check`, which has to end as expected."""
    before = children_time()
    command = [str(binary), "check", "config.yaml"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode != (1 if refusal else 0) or (refusal or "") not in result.stderr:
        sys.exit(f"expected {refusal or 'a valid config'}, but got:\n{result.stderr[:2000]}")
    return children_time() - before


def measure(binary: Path, dimension: Dimension, size: int, runs: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in dimension.make(size).items():
            path = Path(scratch, name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        return min(check(binary, Path(scratch), dimension.refusal) for _ in range(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="tollbridge, built with --profile dist")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="dimensions with this in their name"
    )
    parser.add_argument("--runs", type=int, default=RUNS, help="of each input; the fastest counts")
    args = parser.parse_args()
    chosen = [it for it in DIMENSIONS if args.only.lower() in it.name.lower()]
    if not chosen:
        parser.error(f"no dimension has {args.only!r} in its name")

    print("| Dimension | Largest | ms at 1% | At 10% | At 100% | Steps |\n" + "|---" * 6 + "|")
    too_steep = []
    for dimension in chosen:
        sizes = [dimension.largest // share for share in (100, 10, 1)]
        times = [measure(args.binary.resolve(), dimension, size, args.runs) for size in sizes]
        ratios = [larger / smaller for smaller, larger in pairwise(times)]
        cells = " | ".join(f"{seconds * 1000:,.0f}" for seconds in times)
        steps = ", ".join(f"{ratio:.1f}×" for ratio in ratios)
        print(f"| {dimension.name} | {dimension.largest:,} | {cells} | {steps} |", flush=True)
        if any(ratio > most for ratio, most in zip(ratios, MAX_RATIOS, strict=True)):
            too_steep.append(dimension.name)
    if too_steep:
        sys.exit(f"ten times the size costs too much: {'; '.join(too_steep)}")


if __name__ == "__main__":
    main()
