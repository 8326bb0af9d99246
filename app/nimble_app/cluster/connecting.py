"""Joins a Ray cluster, or starts a private one on this machine."""

import atexit
import logging
import os
import secrets
import shutil
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from nimble_core.errors import InputError, first_line
from nimble_core.extras import require

LOCAL = "local"


@contextmanager
def connected(address: str = LOCAL, **options: Any) -> Iterator[None]:
    """`options` go to `ray.init`. A cluster that this process has already joined is used as it is."""
    require("ray", "Scoring on Ray", "ray")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0"}
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    # Ray reads the first on import. Off, it keeps to the loopback address, as it does on macOS and Windows.
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    with _environment(quiet | private if address == LOCAL else quiet):
        import ray.data

        logging.getLogger("ray.data").setLevel(
            logging.CRITICAL
        )  # it logs each plan, and each error that it also raises

        try:
            with _start_options(address) as own:
                ray.init(address, logging_level=logging.ERROR, **own | options)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"Cannot join the Ray cluster {address!r}: {first_line(error)}") from None
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def _start_options(address: str) -> Iterator[dict[str, Any]]:
    """Even with reporting off, a new head asks clouds' metadata services where it is, unless its home has this file."""
    if address != LOCAL:
        yield {}
        return
    real = {"env_vars": {"HOME": str(Path.home())}}
    home = Path(mkdtemp(prefix="nimble-ray-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with _environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
        yield {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "runtime_env": real}


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
