#!/usr/bin/env python3
"""Times an agent's start, reload and recovery at several sizes, and counts how often it wakes when idle.

Usage: lifecycle.py EXECUTABLE
"""
import os
import pathlib
import sys
import tempfile
import time

import agents
import mqtt
from service import Agent

SIZES = [(3, 100), (3, 1000), (3, 10_000), (3, 100_000), (30, 1000), (300, 1000)]
KINDS = ["when = 'temperature > {}'", "when = 'rise(temperature, 1m) > {}'", "silent_for = '{}h'"]
IDLE_SECONDS = 30


def configuration(rules: int, keys: int, limit: int) -> str:
    bodies = [KINDS[i % 3].format(60 + i) for i in range(rules - 1)] + [KINDS[2].format(limit)]
    limits = f"limits.keys = {keys}\n" if keys > 10_000 else ""
    return limits + "".join(f"[[rule]]\nname = 'r{i}'\n{body}\n" for i, body in enumerate(bodies))


def feed(port, keys):
    """Sends three readings of each key, and waits for the alert that the very last one raises."""
    alerts, sensors = mqtt.Client(port, "alerts/+/r0/#"), mqtt.Client(port)
    assert mqtt.wait_until(lambda: alerts.received or agents.round_trip(sensors, alerts), 20), "the agent raises no alerts"
    sensors.socket.sendall(b"".join(mqtt.publish_packet(f"sensors/s{i % keys}", agents.reading(20 + i // keys)) for i in range(3 * keys)))
    sensors.publish("sensors/s1", agents.reading(99))
    assert mqtt.wait_until(lambda: any(topic.endswith("/s1") for _, topic, _ in alerts.received), 120)


def measure(rules, keys):
    with mqtt.Broker() as broker, tempfile.TemporaryDirectory() as folder:
        agent = Agent(PROGRAM, pathlib.Path(folder), broker.port, configuration(rules, keys, 1000))
        start = agent.milliseconds_to_ready(agent.start)
        try:
            feed(broker.port, keys)
            agent.kill()
            recovery = agent.milliseconds_to_ready(agent.start)
            time.sleep(1)
            agent.configure(configuration(rules, keys, 2000))
            reload = agent.milliseconds_to_ready(agent.reload)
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
