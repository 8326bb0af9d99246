"""Real servers on loopback, in a thread of the test's own process."""

import threading
import time
from base64 import b64encode
from contextlib import contextmanager

import httpx2

from nimble_app.server import Server, Settings

EXACT = {"backend": "cpu", "dtype": "float32"}
NOUL = {"type": "noul", "instructions": "Is work blocked?"}


@contextmanager
def serving(models, cache_bytes=2**26, options=EXACT, **settings):
    """Give a client, with its server as `.server`."""
    server = Server(models, Settings(port=0, **settings), cache_bytes=cache_bytes, **options)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        with httpx2.Client(base_url=server.url, timeout=120, trust_env=False) as client:
            client.server = server
            yield client
    finally:
        server.stop()
        thread.join()


def asking(state="My parcel never came", model="jev-latest", **questions):
    return {"model": model, "state": state, "questions": questions or {"q": NOUL}}


def packed(content, name="tickets.csv"):
    return {"name": name, "content": b64encode(content).decode()}


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def metric(client, name, **labels):
    return client.server.engine.metrics.registry.get_sample_value(f"nimble_{name}", labels)


class Passes:
    """Records the passes of a server's first model, and holds the first one back until it is let go."""

    def __init__(self, client):
        self.runner = client.server.engine.find(None).scorer.backend.runner
        self.run, self.seen, self.go, self.check = self.runner.run, [], threading.Event(), lambda work: None

    def __call__(self, work):
        self.seen.append(len(work.reads))
        assert self.go.wait(120)
        self.check(work)
        return self.run(work)

    def __enter__(self):
        self.runner.run = self
        return self

    def __exit__(self, *error):
        self.go.set()
        self.runner.run = self.run
