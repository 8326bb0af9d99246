"""Everything that the tests run on Ray, in one process of its own, since a cluster is slow to start."""

import json
import runpy
import socket
import sys
import threading
from pathlib import Path

import psutil

from nimble_app.cluster import connected, score_parquet
from nimble_core import NimbleError

folder, model, recipe = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
schema, seen = json.loads((folder / "schema.json").read_text()), {}
options = {"backend": "cpu", "dtype": "float32", "max_input_tokens": 400, "workers": 2}


def kill_a_worker():
    while not list(folder.glob(".out.partial-*/model/*.parquet")):
        if done.wait(0.02):
            return
    ours = {one.pid for one in psutil.Process().children(recursive=True)}
    running = (one for one in psutil.process_iter(["cmdline"]) if one.pid in ours)
    workers = [one for one in running if "_Worker" in " ".join(one.info["cmdline"] or ())]
    workers[0].kill()
    seen["workers"], seen["files_at_kill"] = len(workers), len(list(folder.glob(".out.partial-*/model/*")))
    seen["listening"] = [one.laddr.ip for one in psutil.net_connections() if one.status == "LISTEN" and one.pid in ours]


with connected(num_cpus=2):
    done = threading.Event()
    threading.Thread(target=kill_a_worker).start()
    try:
        seen["rows"] = score_parquet(folder / "in", folder / "out", model, schema, **options)
    finally:
        done.set()
    try:
        score_parquet(folder / "in", folder / "bad", model, schema, **options | {"workers": 1, "codes": "learned"})
    except NimbleError as error:
        seen["error"] = str(error)

    import urllib3
    from ray import serve

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(runpy.run_path(recipe)["build"]({"model": model, "replicas": 2, "cores": 0.5}))
    seen["replies"] = [
        urllib3.request(
            "POST", f"http://127.0.0.1:{port}/", json={"text": text, "schema": schema, "policy": policy}, timeout=60
        ).json()
        for text in ("My parcel never came", "Refund it", "")
        for policy in (f"Rule {number}: " + "be calm. " * 10 for number in range(6))
    ]
    serve.shutdown()
(folder / "seen.json").write_text(json.dumps(seen))
