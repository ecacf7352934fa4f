#!/usr/bin/env python3
"""Counts the instructions that `replay` takes for a reading, from QEMU's log of the blocks that it runs.

Each figure is the difference between a longer and a shorter recording, so start-up is left out.

Usage: instructions.py EXECUTABLE QEMU [ARGUMENT...]   For one: target/dist/armv6/edgecep qemu-arm -cpu arm1176
"""
import collections
import pathlib
import re
import subprocess
import sys
import tempfile

import wide

HERE = pathlib.Path(__file__).resolve().parent
# Both are past the start of a file, which is read more than once to find its shape.
SHORT, LONG = 6000, 8000
# A block as it is translated, with a line for each instruction; or a block as it is run.
ENTRY = re.compile(rb"^IN:.*\n((?:0x.*\n)+)|^Trace \d+: \S+ \[\w+/(\w+)/", re.MULTILINE)


def count(config, recording, *flags):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "c.toml").write_text(config)
        pathlib.Path(folder, "data").write_text(recording)
        command = [*QEMU, "-d", "in_asm,exec,nochain", "-D", "log", PROGRAM, "replay", "c.toml", "data", *flags]
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        entries = collections.Counter(ENTRY.findall(pathlib.Path(folder, "log").read_bytes()))
    lengths = {int(block[:block.index(b":")], 16): block.count(b"\n") for block, _ in entries if block}
    return sum(lengths[int(address, 16)] * times for (_, address), times in entries.items() if address)


def show(label, config, recording, *flags):
    short, long = (count(config, recording(rows), *flags) for rows in [SHORT, LONG])
    print(f"{label}: {(long - short) / (LONG - SHORT):.0f} instructions a reading", flush=True)


if __name__ == "__main__":
    PROGRAM, QEMU = pathlib.Path(sys.argv[1]).resolve(), sys.argv[2:]
    for rule in ["two-hot", "five-in-a-minute", "no-recovery"]:
        show(rule, (HERE / "patterns.toml").read_text(), wide.table, "--rule", rule)
    show("rise", wide.config(["when = 'rise(temperature, 2s) > 20'"]), wide.table)
    show("a capture of JSON", wide.config(source="topic = '#'"), lambda rows: wide.capture(wide.FORMATS["json"], rows))
