"""What the server's benchmarks share. The client is the standard library's, as it takes the least of the processor."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.client import HTTPConnection

_local = threading.local()


@contextmanager
def server(*options):
    """Start `nimble serve`, and give its port and its process."""
    command = [sys.executable, "-m", "nimble_app", "serve", "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(process.stderr.readline().rpartition(":")[2]), process
        finally:
            process.terminate()


def post(port, body, path="/v1/systemone"):
    """Return the status and the reply, over a loopback connection that this thread keeps."""
    connection = vars(_local).setdefault(str(port), HTTPConnection("127.0.0.1", port))
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    connection.request("POST", path, content, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())
