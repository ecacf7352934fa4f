#!/usr/bin/env python3
"""Counts the bytes that reach a block device while an agent takes 10 readings a second. Needs root.

The device is a loop device with a fresh ext4, mounted with the given options.

Usage: wear.py EXECUTABLE [MINUTES] [MOUNT_OPTIONS]
"""
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import agents
import mqtt

RATE = 10


def shell(*command):
    return subprocess.check_output(command, text=True).strip()


def bytes_a_day(program, seconds, folder, device):
    def written():
        return 512 * int(pathlib.Path("/sys/block", pathlib.Path(device).name, "stat").read_text().split()[6])

    with mqtt.Broker() as broker:
        agent = agents.edgecep(program, folder, broker.port, 1)
        try:
            time.sleep(2)
            sensors = mqtt.Client(broker.port)
            # The journal's files grow for the first hour, and are overwritten for ever after.
            for i in range(100_000):
                sensors.publish(f"sensors/s{i % 20}", agents.reading(20))
            time.sleep(15)
            os.sync()
            before, began = written(), time.monotonic()
            for i in range(seconds * RATE):
                time.sleep(max(0, began + i / RATE - time.monotonic()))
                sensors.publish(f"sensors/s{i % 20}", agents.reading(20 + i % 7))
            return (written() - before) * 86_400 / seconds
        finally:
            agent.kill()
            agent.wait()


if __name__ == "__main__":
    minutes, options = int(sys.argv[2]) if len(sys.argv) > 2 else 5, sys.argv[3] if len(sys.argv) > 3 else "noatime"
    with tempfile.NamedTemporaryFile() as card, tempfile.TemporaryDirectory() as folder:
        card.truncate(256 << 20)
        shell("mkfs.ext4", "-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", card.name)
        shell("mount", "-o", f"loop,{options}", card.name, folder)
        try:
            device = shell("findmnt", "-no", "SOURCE", folder)
            total = bytes_a_day(os.path.abspath(sys.argv[1]), minutes * 60, pathlib.Path(folder), device)
            print(f"{options}: {total / 1e6:.0f} MB a day")
        finally:
            shell("umount", folder)
