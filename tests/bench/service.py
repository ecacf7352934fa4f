"""An agent that says, as it would to systemd, when it is ready."""
import os
import pathlib
import signal
import socket
import subprocess
import time
from collections.abc import Callable


class Agent:
    def __init__(self, program: str, folder: pathlib.Path, port: int, rules: str) -> None:
        self.program, self.folder, self.port = program, folder, port
        self.notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.notices.bind(str(folder / "notify"))
        self.notices.settimeout(300)
        self.configure(rules)

    def configure(self, rules: str) -> None:
        head = f"state_dir = 'state'\nsource.url = 'mqtt://127.0.0.1:{self.port}'\ninput = [{{ topic = 'sensors/{{key}}' }}]\n"
        (self.folder / "agent.toml").write_text(head + rules)

    def milliseconds_to_ready(self, action: Callable[[], None]) -> str:
        began = time.perf_counter()
        action()
        while b"READY=1" not in self.notices.recv(256):
            pass
        return f"{(time.perf_counter() - began) * 1e3:.0f} ms"

    def start(self) -> None:
        environment = {**os.environ, "NOTIFY_SOCKET": str(self.folder / "notify")}
        self.process = subprocess.Popen([self.program, "run", "agent.toml"], cwd=self.folder, env=environment, stderr=subprocess.DEVNULL)

    def reload(self) -> None:
        self.process.send_signal(signal.SIGHUP)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def command(self, *words: str) -> str:
        return subprocess.run([self.program, *words], cwd=self.folder, capture_output=True, text=True, check=True).stdout

    def wake_ups(self) -> int:
        tasks = pathlib.Path(f"/proc/{self.process.pid}/task").iterdir()
        lines = (line for task in tasks for line in (task / "status").read_text().splitlines())
        return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt_switches"))
