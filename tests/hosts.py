"""Two machines on one cable and no route out, made of Linux namespaces. Needs root."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.scripts import descendants, run, start

_UNSHARE = ["unshare", "--net", "--uts", "--mount", "--pid", "--mount-proc", "--kill-child"]

# The first process of a host. When its input closes it ends, and the kernel ends all the others.
_BOOT = """
set -e
hostname "$1"
ip link set lo up
mount --bind "$2/tmp" "$2/../tmp"
mount --bind "$2/../hosts" /etc/hosts
mount --bind /dev/null /etc/resolv.conf
mount -t tmpfs -o size=64m none /dev/shm
echo ready
read
"""


def can_make_hosts():
    if os.geteuid() or not all(map(shutil.which, ("unshare", "nsenter", "ip", "hostname"))):
        return False
    cable = ["ip", "link", "add", "eth0", "type", "veth", "peer", "eth1"]
    return not subprocess.run([*_UNSHARE, *cable], capture_output=True).returncode


class Host:
    """Has its own network, processes, home and temporary folder, and Docker's small /dev/shm."""

    def __init__(self, pid, address, folder):
        self.pid, self.address = pid, address
        self.home, self.tmp = folder / "home", folder / "tmp"
        self._environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "TMPDIR": str(folder.parent / "tmp"),
            "LANG": "C.UTF-8",
            # These choose the kernels, and with them a row's last digits.
            **{name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")},
        }

    def run(self, script, env=(), **options):
        return run(self._shell(script), env=self._environment | dict(env), **options)

    def start(self, script, env=(), **options):
        return start(self._shell(script), env=self._environment | dict(env), **options)

    def processes(self):
        """Their command lines."""
        lines = []
        for path in Path(f"/proc/{self.pid}/root/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                lines.append(path.read_text(errors="replace"))
        return lines

    def _shell(self, script):
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--pid"]
        return [*enter, "bash", "-ec", f"cd\n{script}"]


@contextmanager
def two_hosts():
    """Yields a head and a worker. Nothing of them outlives this process, however it ends."""
    with ExitStack() as stack:
        # Not pytest's folder: a long path breaks Ray's sockets.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-", dir="/tmp")))
        (folder / "hosts").write_text("127.0.0.1 localhost\n10.0.0.1 head\n10.0.0.2 worker\n")
        head = stack.enter_context(_host(folder / "head", "10.0.0.1"))
        worker = stack.enter_context(_host(folder / "worker", "10.0.0.2"))
        cable = f"link add eth0 netns {head.pid} type veth peer eth0 netns {worker.pid}"
        run(["unshare", "--net", "ip", *cable.split()])
        for host in (head, worker):
            host.run(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        yield head, worker


@contextmanager
def link_cut(host):
    """The other end sees packets vanish, as when a cable is pulled."""
    host.run("ip link set eth0 down")
    try:
        yield
    finally:
        host.run("ip link set eth0 up")


@contextmanager
def _host(folder, address):
    for path in (folder / "home", folder / "tmp", folder.parent / "tmp"):
        path.mkdir(parents=True, exist_ok=True)
    boot = ["bash", "-c", _BOOT, "-", folder.name, folder]
    with start([*_UNSHARE, *boot], stdin=subprocess.PIPE) as process:
        assert (line := process.stdout.readline()) == "ready\n", line
        (pid,) = descendants(process.pid)
        yield Host(pid, address, folder)
