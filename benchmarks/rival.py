"""Starts keras_side.py in its own environment."""

import argparse
import json
import subprocess
from pathlib import Path


def parser_with_keras(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--keras", metavar="PYTHON", help="of the environment in keras_side.py")
    return parser


def ask_keras(python, timeout=None, **task):
    """None if it stalls."""
    script = Path(__file__).with_name("keras_side.py")
    try:
        done = subprocess.run(
            [python, script],
            input=json.dumps(task),
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return None
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])
