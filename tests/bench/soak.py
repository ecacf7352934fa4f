#!/usr/bin/env python3
"""Runs an agent at 20,000 readings a second while both brokers restart and its rules are reloaded.

Readings above 60 go at QoS 1 with a serial number, and each must come back as an alert. Prints the
agent's memory and the size of its state each minute.

Usage: soak.py EXECUTABLE [MINUTES]
"""
import json
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
import time

import agents
import mqtt
import workload

RATE, BURST = 20_000, 200
RULES = """
input = [{ topic = "sensors/{key}" }]
[[rule]]
name = "hot"
include = ["n"]
steps = [{ begin = "a", where = "temperature > 60" }]
[[rule]]
name = "quiet"
silent_for = "1m"
[[rule]]
name = "edited"
when = "avg(temperature, 10) > %d"
"""


def soak(program, minutes, folder, source, upstream):
    def configure(limit):
        urls = f'source.url = "mqtt://127.0.0.1:{source.port}"\nupstream.url = "mqtt://127.0.0.1:{upstream.port}"'
        (folder / "agent.toml").write_text(f'state_dir = "state"\n{urls}{RULES % limit}')

    configure(70)
    rows = [(f"sensors/{sensor}", value) for _, sensor, value in workload.readings(1, 5 * RATE)]
    bursts = [rows[i:i + BURST] for i in range(0, len(rows), BURST)]
    cool = [b"".join(mqtt.publish_packet(t, agents.reading(v)) for t, v in burst if v <= 60) for burst in bursts]
    hot = [[row for row in burst if row[1] > 60] for burst in bursts]
    listen = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(upstream.port), "-t", "alerts/+/hot/#", "-q", "1", "-c", "-i", "soak"]
    listener = subprocess.Popen(listen, stdout=(folder / "alerts").open("w"))
    agent = agents.start([program, "run", "agent.toml"], folder)
    try:
        time.sleep(3)
        sensors, began, sent = mqtt.Client(source.port), time.monotonic(), 0
        for i in range(minutes * 60 * RATE // BURST):
            time.sleep(max(0, began + i * BURST / RATE - time.monotonic()))
            sensors.socket.sendall(cool[i % len(cool)])
            for topic, value in hot[i % len(hot)]:
                sensors.publish(topic, json.dumps({"temperature": value, "n": sent}))
                sent += 1
            second = (i + 1) * BURST / RATE
            if second % 120 == 20:
                assert mqtt.wait_until(lambda: sensors.acknowledged == sensors.sent, 30)
                source.restart()
                sensors = mqtt.Client(source.port)
            elif second % 120 == 80:
                upstream.restart()
            elif second % 60 == 45:
                configure(70 + int(second // 60 + 1) % 2)
                agent.send_signal(signal.SIGHUP)
            elif second % 60 == 0:
                state = sum(entry.stat().st_size for entry in os.scandir(folder / "state"))
                print(f"minute {second / 60:.0f}: {agents.status_mib(agent.pid, 'VmRSS'):.2f} MiB resident, "
                      f"{agents.status_mib(agent.pid, 'RssAnon'):.2f} of it private, state {state / 2**20:.2f} MiB", flush=True)
        time.sleep(15)
    finally:
        agent.terminate()
        listener.terminate()
        agent.wait()
    got = {json.loads(line)["readings"][0]["fields"]["n"] for line in (folder / "alerts").open()}
    print(f"{len(got)} of {sent} alerts")
    return got == set(range(sent))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, mqtt.Broker(persistent=True) as source, mqtt.Broker(persistent=True) as upstream:
        minutes = int(sys.argv[2]) if len(sys.argv) > 2 else 30
        sys.exit(not soak(os.path.abspath(sys.argv[1]), minutes, pathlib.Path(folder), source, upstream))
