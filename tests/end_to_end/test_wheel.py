import re
import shutil
import sys
import zipfile

from tests.scripts import ROOT, run, user_environment


def test_the_wheel_holds_all_that_a_run_and_its_report_need(reference, tmp_path):
    source = tmp_path / "source"
    for name in ("study", "search_spaces"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source])
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    options = {"cwd": tmp_path, "env": user_environment() | {"PYTHONPATH": str(tmp_path / "site")}}

    def script(name, *arguments):
        code = (
            f"import study; assert study.__file__.startswith({str(tmp_path / 'site')!r});"
            " from importlib.metadata import entry_points;"
            f" entry_points(group='console_scripts')['{name}'].load()()"
        )
        return run([sys.executable, "-c", code, *arguments], **options).stdout

    assert "Nothing was written" in script("run-study", "--space=cnn_id", "--models=1", "--dry-run")
    output = script("analyze-study", "report", reference.out, "--out=report")
    assert re.search(r"^Verdict .* byte 11[^:]*: recovered\.", output, re.M)
    pages = [folder / "report/index.html" for folder in (tmp_path, reference.out)]
    assert pages[0].read_bytes() == pages[1].read_bytes()
