import re
import shutil
import sys
import zipfile

from tests.scripts import CHECKOUT_KERNELS, ROOT, run, user_environment

SCRIPT = """
import sys, study
from importlib.metadata import entry_points

assert study.__file__.startswith({site!r})
try:
    entry_points(group="console_scripts")[{name!r}].load()()
finally:
    assert not sys.modules.keys() & {unneeded}
"""


def test_the_wheel_holds_all_that_is_needed_and_a_report_needs_neither_torch_nor_ray(
    reference, tmp_path
):
    source = tmp_path / "source"
    for name in ("study", "search_spaces"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source])
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    path = {"PYTHONPATH": f"{tmp_path / 'site'}:{CHECKOUT_KERNELS['PYTHONPATH']}"}
    options = {"cwd": tmp_path, "env": user_environment() | CHECKOUT_KERNELS | path}

    def script(name, *arguments, unneeded=()):
        code = SCRIPT.format(site=str(tmp_path / "site"), name=name, unneeded=unneeded)
        return run([sys.executable, "-c", code, *arguments], **options).stdout

    assert "Nothing was written" in script("run-study", "--space=cnn_id", "--models=1", "--dry-run")
    heavy = ("torch", "ray", "h5py", "numba")
    output = script("analyze-study", "report", reference.out, "--out=report", unneeded=heavy)
    assert re.search(r"^Verdict .* byte 11[^:]*: recovered\.", output, re.M)
    pages = [folder / "report/index.html" for folder in (tmp_path, reference.out)]
    assert pages[0].read_bytes() == pages[1].read_bytes()
