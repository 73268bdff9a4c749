"""`study.run` with real Ray, in a Python of its own."""

import re
import sys

import numpy as np
import pytest

from tests.attack.devices import acquisition
from tests.scripts import ROOT, WITHOUT_NETWORK, if_it_works, run, user_environment
from tests.studies import tiny_space

STATE = """
import os, signal, sys, torch
def state():
    handlers = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)))
    names = ("RAY_", "TUNE_", "HOME", "PYTHON")
    own = {name: value for name, value in os.environ.items() if name.startswith(names)}
    return handlers, sys.excepthook, own, torch.get_num_threads(), torch.get_rng_state().tolist()
"""

# As the fixture without_figures.
WITHOUT_FIGURES = """
import matplotlib.figure
matplotlib.figure.Figure.savefig = lambda *_, **__: None
"""
IS_AS_IT_WAS = """
assert state() == before and not ray.is_initialized(), (state()[:-1], before[:-1])
"""
SECOND_STUDY_AND_OWN_RAY = """
# From here on, the user has no cluster and no token.
del os.environ["RAY_ADDRESS"], os.environ["RAY_AUTH_TOKEN"]
import os, pathlib, tempfile, time, warnings
import numpy as np, pandas as pd, study, torch
from study.engine.startup import private_environment, private_home

class Line(torch.nn.Linear):
    pass

def build(samples, classes):
    return Line(samples, classes)

data = {name: np.load(f"{name}.npy") for name in ("traces", "plaintext", "key")}
options = {"network": build, "models": 1, "sizes": 400, "remedies": "none", "workers": 1}
private = study.run("own.toml", data, epochs=2, out="private", **options)

import ray
ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
    os.environ.update(private_environment() | dict(os.environ))
    os.environ.update(private_home(pathlib.Path(folder)))
    ray.init("local", num_cpus=1, include_dashboard=False, _temp_dir=folder)
    job = ray.get_runtime_context().get_job_id()
    with warnings.catch_warnings(record=True) as caught:
        study.run("own.toml", data, epochs=10**6, out="long", max_hours=0.003, **options)
    assert any("Stopped for `max_hours`" in str(each.message) for each in caught)
    # Ray's one CPU is free again, or this would wait for ever.
    shared = study.run("own.toml", data, epochs=2, out="shared", max_hours=0.08, **options)
    assert ray.get_runtime_context().get_job_id() == job
    assert ray.get(ray.remote(lambda: 1).remote(), timeout=120) == 1
    ray.shutdown()
tables = [each.trials.drop(columns=["seconds", "run"]) for each in (private, shared)]
pd.testing.assert_frame_equal(*tables)
assert list(shared.trials["status"]) == ["ok"]
"""


@pytest.fixture
def python(tmp_path):
    """Where it can, it runs the script in a network namespace that nothing can leave."""
    arrays = acquisition(600, leaking=[2])
    for name, values in (arrays | {"traces": arrays["traces"][:, 15::30]}).items():
        np.save(tmp_path / f"{name}.npy", values)
    environment = user_environment() | {"PYTHONPATH": str(ROOT), "HOME": str(tmp_path)}

    def run_script(*parts, **variables):
        (tmp_path / "script.py").write_text("\n".join(parts))
        words = [*if_it_works(*WITHOUT_NETWORK), sys.executable, "script.py"]
        return run(words, cwd=tmp_path, env=environment | variables)

    return run_script


def test_the_docs_five_lines_a_second_study_and_the_callers_own_ray_work(python, tmp_path):
    """The first leaves the process as it was, and the caller's Ray stays up."""
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    assert len([line for line in code.splitlines() if line]) == 5
    space = tiny_space(tmp_path).read_text().splitlines()[1]
    (tmp_path / "own.toml").write_text(f'{space}\nnetwork = "custom"\nlearning_rate = 0.01')
    users_ray = {"RAY_ADDRESS": "http://127.0.0.1:9", "RAY_AUTH_TOKEN": "the cluster's"}
    done = python(
        STATE + WITHOUT_FIGURES,
        "import ray; before = state()",
        code,
        IS_AS_IT_WAS,
        "for stream in (sys.stdout, sys.stderr): print('THE REST', file=stream, flush=True)",
        SECOND_STUDY_AND_OWN_RAY,
        **users_ray,
    )
    header, line = done.stdout.partition("THE REST")[0].splitlines()
    assert header.split() == ["target", "verdict", "tn"] and done.stderr.startswith("THE REST")
    assert line.split()[1:5] == ["key", "byte", "2", "recovered"]
