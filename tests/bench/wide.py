#!/usr/bin/env python3
"""Times whole commands on inputs of many shapes and sizes, to show what grows faster than it should.

Usage: wide.py EXECUTABLE
"""
import json
import pathlib
import struct
import subprocess
import sys
import tempfile
import time

import workload

ROWS = 300_000
THRESHOLD = "when = 'temperature > 60'"


def config(rules=(THRESHOLD,), keys=1024, source="key = 'sensor'\ntime = 'time'"):
    bodies = "".join(f"[[rule]]\nname = 'r{i}'\n{rule}\n" for i, rule in enumerate(rules))
    return f"[limits]\nkeys = {keys}\n[[input]]\n{source}\n{bodies}"


def table(rows=ROWS, sensors=100):
    return "time,sensor,temperature\n" + "".join(f"{t},{s},{v}\n" for t, s, v in workload.readings(3, rows, sensors))


def capture(payload, rows=ROWS, topic="sensors/{}"):
    def line(t, sensor, value):
        body = payload(sensor, value)
        coded = {"payload": body.hex(), "payload_encoding": "hex"} if isinstance(body, bytes) else {"payload": body}
        return json.dumps({"tst": t, "topic": topic.format(sensor), **coded}) + "\n"

    return "".join(line(*row) for row in workload.readings(3, rows))


def counted(data):
    return bytes([len(data)]) + data


def timed(label, settings, recording, command="replay", *flags):
    pathlib.Path(FOLDER, "c.toml").write_text(settings)
    pathlib.Path(FOLDER, "data").write_text(recording)
    arguments, times = [PROGRAM, command, "c.toml", *(["data"] if recording else []), *flags], []
    for _ in range(3):
        began = time.perf_counter()
        run = subprocess.run(arguments, cwd=FOLDER, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True)
        times.append(time.perf_counter() - began)
    each = ""
    if recording:
        readings = recording.count("\n") - recording.startswith("time,")
        assert f"{readings} readings" in run.stderr and "the field `temperature`" not in run.stderr, run.stderr[:500]
        each = f", {min(times) / readings * 1e9:.0f} ns a reading"
    print(f"{label}: {min(times) * 1e3:.0f} ms{each}", flush=True)


FORMATS = {
    "json": lambda _, v: json.dumps({"temperature": v, "humidity": 61, "battery": 97}),
    "senml": lambda _, v: json.dumps([{"n": "temperature", "u": "Cel", "v": v}]),
    "influx": lambda s, v: f"climate,sensor={s} temperature={v},humidity=61i",
    "sparkplug": lambda _, v: b"\x12" + counted(b"\x0a" + counted(b"temperature") + b"\x20\x0a\x69" + struct.pack("<d", v)),
    "postcard": lambda s, v: counted(s.encode()) + b"\x00\x01" + counted(b"temperature") + b"\x00" + struct.pack("<d", v),
}
SITE = {
    "of": "temperature - of('s0', temperature) > 25",
    "alarms": "temperature > 65 and alarms('r0') > 2",
    "during": "temperature > 60 and during('07:00-22:00', 'UTC')",
}

if __name__ == "__main__":
    PROGRAM = pathlib.Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as FOLDER:
        rows = table()
        for count in [1, 50, 500]:
            timed(f"{count} rules", config([f"when = 'temperature > {70 + i / 50}'" for i in range(count)]), rows)
        timed("500 rules on other fields", config([THRESHOLD] + [f"when = 'f{i} > 1'" for i in range(500)]), rows)
        timed("check of 500 rules", config([THRESHOLD] * 500), "", "check")
        for keys in [10, 1000, 100_000]:
            timed(f"{keys} keys", config([THRESHOLD, "silent_for = '1h'"], keys), table(sensors=keys))
        for name, condition in SITE.items():
            for keys in [100, 1000, 10_000]:
                timed(f"{name}, {keys} keys", config([THRESHOLD, f'when = "{condition}"'], keys), table(sensors=keys))
        header, *body = rows.splitlines(keepends=True)
        timed("newest first", config(), "".join([header, *reversed(body)]))
        timed("an alert for each reading", config(["steps = [{ begin = 'a', where = 'temperature > 0' }]"]), rows)
        for name, payload in FORMATS.items():
            topic = "spBv1.0/plant/NDATA/{}" if name == "sparkplug" else "sensors/{}"
            timed(name, config(source=f"topic = '#'\nformat = '{name}'"), capture(payload, topic=topic))
        tags = "topic = '#'\nrecords = 'values'\ntags = { name = 'id', value = 'v' }"
        timed("tag list", config(source=tags), capture(lambda _, v: json.dumps({"values": [{"id": "temperature", "v": v}, {"id": "rh", "v": 61}]})))
        spare = {f"channel{i}": 1000.5 + i for i in range(480)}
        timed("10 KB of JSON", config(source="topic = '#'"), capture(lambda _, v: json.dumps({**spare, "temperature": v}), 5000))
        million = table(1_000_000)
        timed("explain", config(), million, "explain")
        timed("report", config(), million, "replay", "--report", "out.html")
