"""Starts and stops the server."""

import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ipaddress import ip_address
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import uvicorn

from nimble_app.server.application import make_application
from nimble_app.server.engine import Engine
from nimble_app.server.runs import Runs
from nimble_app.server.settings import Settings
from nimble_core.errors import InputError

Source = str | PathLike[str]


class Server:
    def __init__(self, models: Source | Sequence[Source], settings: Settings | None = None, **options: Any) -> None:
        """Take the port and load the models. `options` go to each model's `ParallelScorer`."""
        settings = settings or Settings()
        named = _named([models] if isinstance(models, str | PathLike) else models)
        with ExitStack() as held:
            self._socket = held.enter_context(_bind(settings))
            runs = None if settings.runs is None else Runs(Path(settings.runs), _training_options(options))
            self.engine = Engine(settings.queue, options)
            held.callback(self.engine.close)
            for name, source in named.items():
                self.engine.load(name, source)
            self._held = held.pop_all()
        address, port = self._socket.getsockname()[:2]
        host = "localhost" if ip_address(address).is_unspecified else f"[{address}]" if ":" in address else address
        self.url = f"http://{host}:{port}"
        application = make_application(self.engine, runs, settings)
        self._uvicorn = _Uvicorn(uvicorn.Config(application, log_level="warning", access_log=False, ws="none"))
        self._uvicorn.on_stop = runs.close if runs else lambda: None
        self._socket.listen(self._uvicorn.config.backlog)

    def run(self) -> None:
        """Answer requests until SIGTERM, Ctrl-C or `stop`, and then finish those in hand."""
        with self._held:
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


class _Uvicorn(uvicorn.Server):
    on_stop: Callable[[], None]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            await super().shutdown(sockets)
        finally:  # here, as uvicorn then raises the signal again, which ends the process
            self.on_stop()


def serve(models: Source | Sequence[Source], settings: Settings | None = None, **options: Any) -> None:
    """Serve these folders or hub ids until the process is told to stop."""
    Server(models, settings, **options).run()


def _named(models: Sequence[Source]) -> dict[str, str]:
    """A hub model is known by its id, and a folder by its last name, which does not give its path away."""
    named: dict[str, str] = {}
    for model in (fspath(one) for one in models):
        folder = Path(model).expanduser()
        name, source = (folder.resolve().name, str(folder.resolve())) if folder.is_dir() else (model, model)
        if name in named:
            raise InputError(f"Two models would both be named {name!r}. Rename one's folder.")
        named[name] = source
    if not named:
        raise InputError("Name a model to serve.")
    return named


def _training_options(options: dict[str, Any]) -> list[str]:
    return [f"--{key}={options[key]}" for key in ("backend", "dtype") if options.get(key, "mlx") != "mlx"]


def _bind(settings: Settings) -> socket.socket:
    """Take the port now, so that one in use is reported before a model loads."""
    with ExitStack() as failing:
        try:
            found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
            family, kind, protocol, _, address = found[0]
            if not (ip_address(address[0]).is_loopback or settings.api_key or settings.allow_no_key):
                raise InputError(
                    f"Other machines could call {settings.host}. Set NIMBLE_API_KEY, or pass --allow-no-key."
                )
            bound = failing.enter_context(socket.socket(family, kind, protocol))
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(address)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or "it is not a host name"
            raise InputError(f"Cannot listen on {settings.host} port {settings.port}: {cause}.") from None
        failing.pop_all()
    return bound
