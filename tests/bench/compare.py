#!/usr/bin/env python3
"""Builds the gateway's edgecep and its peers, and prints them side by side.

Needs Mosquitto, a JDK, pip and unzip. Flink comes from PyPI, and varpulis-sase and rekuiper from
crates.io; rekuiper's build is long, so a `rule-engine` on the PATH is used in its place.

Usage: compare.py [flink] [engine] [agents]
"""
import pathlib
import shutil
import subprocess
import sys
import time

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parent.parent
OUT = ROOT / "target/compare"
EDGECEP = OUT / "release/edgecep"
ROWS = {"two-hot": 3_000_000, "five-in-a-minute": 3_000_000, "no-recovery": 3_000_000, "rapid-rise": 500_000}


def output(*command):
    return subprocess.check_output(command, cwd=ROOT, text=True)


def workload(rows):
    file = OUT / f"{rows}.csv"
    if not file.exists():
        file.write_text(output(HERE / "workload.py", "7", str(rows)))
    return file


def replay(rule, rows):
    command, times = [EDGECEP, "replay", HERE / "patterns.toml", workload(rows), "--rule", rule, "--drain"], []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - began)
    alerts = subprocess.check_output(command, stderr=subprocess.DEVNULL).count(b'"kind":"match"')
    return f"{rule} {alerts} {rows / min(times)}"


def compare(ours, peer, theirs):
    (rule, matches, rate), (_, their_matches, their_rate) = ours.split(), theirs.split()
    rate, their_rate = float(rate), float(their_rate)
    print(f"{rule}: edgecep {rate:,.0f}/s, {matches} matches; {peer} {their_rate:,.0f}/s, {their_matches} matches; "
          f"{rate / their_rate:.1f} times", flush=True)


def flink():
    for rule, rows in ROWS.items():
        compare(replay(rule, rows), "Flink", output(ROOT / "tests/flink/run", "Bench", workload(rows), rule))


def engine():
    file, build = workload(ROWS["two-hot"]), ["-q", "--target-dir", OUT]
    theirs = output("cargo", "run", *build, "--release", "--manifest-path", HERE / "varpulis/Cargo.toml", file)
    compare(output("cargo", "bench", *build, "-p", "edgecep-tests", "--bench", "engine", "--", file, "two-hot"), "varpulis-sase", theirs)


def agents():
    rekuiper = shutil.which("rule-engine") or OUT / "bin/rule-engine"
    if not pathlib.Path(rekuiper).exists():
        output("cargo", "install", "rule-engine@1.0.0-rc5", "--root", OUT)
    peers = [f"rekuiper={rekuiper}"] + [f"node-red={program}" for program in [shutil.which("node-red")] if program]
    for load in [["--qos", "0"], ["--qos", "1", "--rate", "5000"]]:
        print(*load)
        print(output(HERE / "agents.py", *load, f"edgecep={EDGECEP}", *peers), end="", flush=True)


if __name__ == "__main__":
    output("cargo", "build", "--release", "--no-default-features", "-p", "edgecep", "--target-dir", OUT)
    for part in [flink, engine, agents]:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
