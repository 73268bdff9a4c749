"""Starts a private Ray on loopback, joins the user's cluster, or uses the caller's Ray."""

# Ray takes seconds to import, so it is imported inside the functions.

import logging
import math
import os
import secrets
import site
import socket
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import study
from study.engine.resources import Limits
from study.engine.signals import handling_signals
from study.engine.store import place_store
from study.errors import InputError

_PACKAGE = Path(study.__file__).parent
_CONNECT_SECONDS = 20.0

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The dispatcher asks for no more workers than fit.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    # The journal is the record, so Tune's own snapshots would only cost time.
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
}


def in_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def private_environment() -> dict[str, str]:
    """Without these, Ray binds every interface and reports usage."""
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # means loopback only, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def private_home(folder: Path) -> dict[str, str]:
    """For Ray's own processes, which ask cloud metadata services unless HOME has this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
    }


def is_connected() -> bool:
    """Whether the caller has already started or joined a Ray."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def is_private(address: str | None) -> bool:
    """Whether the study has to start a Ray of its own."""
    return address is None and not in_job() and not is_connected()


@contextmanager
def ray_session(address: str | None, data_bytes: int, limits: Limits) -> Iterator[Path]:
    """Yields a scratch folder. Afterwards the process is as it was. A caller's Ray stays up."""
    import ray

    with ExitStack() as undo:
        # Not under TMPDIR: a long path breaks Ray's sockets.
        folder = TemporaryDirectory(prefix="study-", dir="/tmp", ignore_cleanup_errors=True)
        scratch = Path(undo.enter_context(folder))
        undo.enter_context(handling_signals())
        undo.enter_context(environment(_TUNE_SETTINGS))
        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"ray\b")
        if is_private(address):
            undo.enter_context(_private_settings())
            undo.callback(ray.shutdown)
            _start(scratch, data_bytes, limits)
        elif not is_connected():
            undo.callback(ray.shutdown)
            _join(address)
        yield scratch


@contextmanager
def _private_settings() -> Iterator[None]:
    """Ray reads its environment when it is imported, and has no public call to read it again."""
    from ray._private import ray_constants
    from ray._private.authentication_test_utils import reset_auth_token_state as read_again

    variables = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys()
    has_token = bool(variables) or Path("~/.ray/auth_token").expanduser().is_file()
    settings, was_enabled = private_environment(), ray_constants.ENABLE_RAY_CLUSTER
    try:
        # Set for `ray job submit`, RAY_ADDRESS would send a local run's traces to that cluster.
        with environment({**settings, "RAY_ADDRESS": None}):
            ray_constants.ENABLE_RAY_CLUSTER = False
            read_again()
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled
        # Ray's last threads would abort the process if they found no token at all.
        if not has_token:
            os.environ["RAY_AUTH_TOKEN"] = settings["RAY_AUTH_TOKEN"]
        read_again()


def _start(scratch: Path, data_bytes: int, limits: Limits) -> None:
    import ray
    import torch

    # Ray would also count the cards that this build of torch does not see.
    gpus, cpus = torch.cuda.device_count(), None
    if limits.workers and (not gpus or limits.gpus_per_training == 0):
        # Ray starts a process for each of its CPUs.
        cpus = math.ceil(limits.workers * (limits.cpus_per_training or 1))
    # Ray counts all of the machine's cores, also those that Slurm has given to others.
    if usable_cores() != os.cpu_count():
        cpus = cpus or usable_cores()
    store = place_store(data_bytes, scratch)
    with environment(private_home(scratch)):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=store.nbytes,
            _plasma_directory=str(store.folder),
            # No training asks for memory. Left to count it, Ray refuses a store that would not
            # fit if it were full.
            _memory=store.nbytes,
            include_dashboard=False,
            logging_level=logging.CRITICAL,
            log_to_driver=False,
            _temp_dir=str(scratch),
        )


def _join(address: str | None) -> None:
    import ray

    # A job ships its working directory. Any other driver has to bring the package.
    runtime_env = None if in_job() else {"py_modules": [str(_PACKAGE)]}
    try:
        if not in_job():
            _check_listening(address)
        ray.init(
            address, runtime_env=runtime_env, logging_level=logging.CRITICAL, log_to_driver=False
        )
    except ray.exceptions.AuthenticationError as error:
        raise InputError(
            f"The Ray cluster at {address!r} cannot be joined: this machine's token is missing or"
            " is not the cluster's. `ray get-auth-token` prints it on the head: put it in"
            " ~/.ray/auth_token here. RAY_AUTH_TOKEN and RAY_AUTH_TOKEN_PATH override that file,"
            " and RAY_AUTH_MODE must be as on the head."
        ) from error
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster could be joined at {address!r}: {str(error).rstrip('.')}. Check that"
            " the head is up, and that `ray start` has made this machine one of its nodes."
        ) from error


def _check_listening(address: str | None) -> None:
    """Where no head listens, Ray keeps trying for over ten minutes."""
    from ray._private.services import canonicalize_bootstrap_address

    host, _, port = str(canonicalize_bootstrap_address(address or "auto")).rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """None unsets a variable."""

    def install(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    install(values)
    try:
        yield
    finally:
        install(before)
