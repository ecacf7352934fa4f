#!/usr/bin/env python3
"""Times an agent's start, reload and recovery at several sizes, and counts how often it wakes when idle.

Usage: lifecycle.py EXECUTABLE
"""
import os
import pathlib
import signal
import socket
import subprocess
import sys
import tempfile
import time

import agents
import mqtt

SIZES = [(3, 100), (3, 1000), (3, 10_000), (3, 100_000), (30, 1000), (300, 1000)]
KINDS = ["when = 'temperature > {}'", "when = 'rise(temperature, 1m) > {}'", "silent_for = '{}h'"]
IDLE_SECONDS = 30


class Agent:
    """An agent that says, as it would to systemd, when it is ready."""

    def __init__(self, folder, port, rules, keys):
        self.folder, self.port, self.rules, self.keys = folder, port, rules, keys
        self.notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.notices.bind(str(folder / "notify"))
        self.notices.settimeout(60)
        self.configure(1000)

    def configure(self, limit):
        bodies = [KINDS[i % 3].format(60 + i) for i in range(self.rules - 1)] + [KINDS[2].format(limit)]
        (self.folder / "agent.toml").write_text(
            f"state_dir = 'state'\nsource.url = 'mqtt://127.0.0.1:{self.port}'\nlimits.keys = {self.keys}\n"
            "input = [{ topic = 'sensors/{key}' }]\n" + "".join(f"[[rule]]\nname = 'r{i}'\n{body}\n" for i, body in enumerate(bodies)))

    def milliseconds_to_ready(self, action):
        began = time.perf_counter()
        action()
        while b"READY=1" not in self.notices.recv(256):
            pass
        return f"{(time.perf_counter() - began) * 1e3:.0f} ms"

    def start(self):
        environment = {**os.environ, "NOTIFY_SOCKET": str(self.folder / "notify")}
        self.process = subprocess.Popen([PROGRAM, "run", "agent.toml"], cwd=self.folder, env=environment, stderr=subprocess.DEVNULL)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wake_ups(self):
        lines = (line for task in pathlib.Path(f"/proc/{self.process.pid}/task").iterdir() for line in (task / "status").open())
        return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt_switches"))


def feed(port, keys):
    """Sends three readings of each key, and waits for the alert that the very last one raises."""
    alerts, sensors = mqtt.Client(port, "alerts/+/r0/#"), mqtt.Client(port)
    assert mqtt.wait_until(lambda: alerts.received or agents.round_trip(sensors, alerts), 20), "the agent raises no alerts"
    sensors.socket.sendall(b"".join(mqtt.publish_packet(f"sensors/s{i % keys}", agents.reading(20 + i // keys)) for i in range(3 * keys)))
    sensors.publish("sensors/s1", agents.reading(99))
    assert mqtt.wait_until(lambda: any(topic.endswith("/s1") for _, topic, _ in alerts.received), 120)


def measure(rules, keys):
    with mqtt.Broker() as broker, tempfile.TemporaryDirectory() as folder:
        agent = Agent(pathlib.Path(folder), broker.port, rules, keys)
        start = agent.milliseconds_to_ready(agent.start)
        try:
            feed(broker.port, keys)
            agent.kill()
            recovery = agent.milliseconds_to_ready(agent.start)
            time.sleep(1)
            agent.configure(2000)
            reload = agent.milliseconds_to_ready(lambda: agent.process.send_signal(signal.SIGHUP))
            memory = agents.status_mib(agent.process.pid, "VmHWM")
            print(f"{rules} rules, {keys} keys: start {start}, recovery {recovery}, reload {reload}, peak {memory:.1f} MiB", flush=True)
            if (rules, keys) == SIZES[0]:
                before = agent.wake_ups()
                time.sleep(IDLE_SECONDS)
                print(f"idle: {(agent.wake_ups() - before) / IDLE_SECONDS:.2f} wake-ups a second", flush=True)
        finally:
            agent.kill()


if __name__ == "__main__":
    PROGRAM = os.path.abspath(sys.argv[1])
    for size in SIZES:
        measure(*size)
