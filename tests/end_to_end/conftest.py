import json
import os
from types import SimpleNamespace

import pytest
from filelock import FileLock

from tests.scripts import WITHOUT_NETWORK, if_it_works, run, small_study, user_environment

NETWORK_CALLS = (
    "strace",
    "-f",
    "--seccomp-bpf",
    "-e",
    "trace=bind,connect,sendto,sendmsg,sendmmsg",
)


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """An unbroken local run with two workers, made once for all test processes.

    Its user has an empty home and a RAY_ADDRESS, which it must ignore. Where the tools exist, it is
    traced into `calls`, in a network namespace that nothing can leave.
    """
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "reference"
    out, home, calls, printed = (folder / name for name in ("run", "home", "calls", "printed"))
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not printed.exists():
            traced = if_it_works(*WITHOUT_NETWORK, *NETWORK_CALLS, "-o", calls)
            user = user_environment() | {"RAY_ADDRESS": "http://127.0.0.1:9", "HOME": str(home)}
            done = run([*traced, *small_study(folder, out, "--workers", 2)], env=user)
            output = {"stdout": done.stdout, "stderr": done.stderr, "is_traced": bool(traced)}
            printed.write_text(json.dumps(output))
    return SimpleNamespace(out=out, home=home, calls=calls, **json.loads(printed.read_text()))
