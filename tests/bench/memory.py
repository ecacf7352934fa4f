#!/usr/bin/env python3
"""Holds an agent's peak resident memory to the figure of `check`, through checkpoints, a reload and a restart.

Usage: memory.py EXECUTABLE [CASE...]
"""
import json
import os
import pathlib
import re
import sys
import tempfile
from collections.abc import Iterator

import agents
import mqtt
from service import Agent

Messages = Iterator[tuple[str, object]]
LAST = "[[rule]]\nname = 'last'\nwhen = 'done'\n"


def windows(rules: int, rounds: int) -> tuple[str, Messages]:
    text = "".join(f"[[rule]]\nname = 'r{n}'\nwhen = 'avg(t, 1h) > {100 + n}'\n" for n in range(rules))
    return text, ((f"s{key}", {"t": turn % 7}) for turn in range(rounds) for key in range(1000))


def everything_full() -> tuple[str, Messages]:
    """Every key, run and point is used, the largest messages come, and one of them makes a storm of alerts."""
    text = """limits.memory = '24MiB'
        [[rule]]\nname = 'window'\nwhen = 'avg(t, 1h) > 100'
        [[rule]]\nname = 'waits'\nsteps = [{ begin = 'a', where = 't >= 0', times = 9 }, { followed_by = 'b', where = 't > 99' }]
        [[rule]]\nname = 'pairs'\nwithin = '1m'\nsteps = [{ begin = 'a', where = 'v' }, { followed_by_any = 'b', where = 'v' }]\n"""

    def messages() -> Messages:
        yield "storm", [{"v": 1}] * 600
        yield from ((f"{key:0>128}", {"t": turn}) for turn in range(40) for key in range(5000))
        yield from ((f"{0:0>128}", [{"t": 1}] * count) for count in (1000, 3000, 10_000))

    return text, messages()


def many_settings() -> tuple[str, Messages]:
    text = "[[rule]]\nname = 'warm'\nwhen = 't > most'\n" + "".join(f"[sensors.s{key}]\nmost = {key}\n" for key in range(10_000))
    return text, ((f"s{key}", {"t": 0}) for key in range(100_000))


CASES = {
    "3-windows": lambda: windows(3, 400),
    "40-windows": lambda: windows(40, 60),
    "300-windows": lambda: windows(300, 30),
    "everything-full": everything_full,
    "many-settings": many_settings,
}


def measure(program: str, name: str) -> bool:
    rules, messages = CASES[name]()
    with mqtt.Broker() as broker, tempfile.TemporaryDirectory() as folder:
        agent = Agent(program, pathlib.Path(folder), broker.port, rules + LAST)
        figure = int(re.findall(r"total +(\d+)", agent.command("check", "agent.toml"))[0]) / 2**20

        def status() -> dict:
            return json.loads(agent.command("status", "agent.toml", "--json"))

        def peak() -> float:
            status()
            return agents.status_mib(agent.process.pid, "VmHWM")

        agent.milliseconds_to_ready(agent.start)
        try:
            assert mqtt.wait_until(lambda: status()["listening"], 20)
            sensors = mqtt.Client(broker.port)
            packets = [mqtt.publish_packet(f"sensors/{key}", json.dumps(payload, separators=(",", ":"))) for key, payload in messages]
            sensors.socket.sendall(b"".join(packets))
            assert mqtt.wait_until(lambda: status()["traffic"]["messages"] == len(packets), 300)
            running = peak()
            agent.configure(rules + LAST.replace("done", "over"))
            reload = agent.milliseconds_to_ready(agent.reload)
            reloaded = peak()
            agent.kill()
            restart = agent.milliseconds_to_ready(agent.start)
            restarted = peak()
        finally:
            agent.kill()
    print(f"{name}: check {figure:.1f} MiB; running {running:.1f}, reloaded {reloaded:.1f} in {reload}, restarted {restarted:.1f} in {restart}", flush=True)
    return max(reloaded, restarted) <= figure


if __name__ == "__main__":
    results = [measure(os.path.abspath(sys.argv[1]), name) for name in sys.argv[2:] or CASES]
    sys.exit(0 if all(results) else "the agent took more than `check` says")
