"""A real HTTP server that speaks the chat completions API, and plays a careful writer and checker of refund cases."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SOURCE = {
    "policy": "Only an account's approver may approve its refunds.",
    "question": {"type": "boolean", "description": "Is the refund valid?"},
}


def careful(step, inputs):
    if step == "rules":
        rules = [
            {"when": [{"fact": "approver", "state": state}], "answer": answer}
            for state, answer in (("supported", "true"), ("refuted", "false"))
        ]
        return {"facts": [{"name": "approver", "statement": "The approver approved it."}], "rules": rules}
    if step == "pair":
        return {
            "before": [f"This is case {inputs['variation']}."],
            "kept": "Only Ana may approve refunds.",
            "between": [],
            "original": "It was approved by Ana.",
            "edited": "It was approved by Bo.",
            "after": [],
        }
    judgements = []
    for record in inputs["records"]:
        names = re.findall(r"Ana|Bo", " ".join(record))
        state = "unknown" if len(names) < 2 else "supported" if names[0] == names[1] else "refuted"
        judgements.append({"facts": {"approver": state}, "consistent": True, "hints": False})
    return {"records": judgements}


class Endpoint(ThreadingHTTPServer):
    """`behave(step, inputs)` gives a reply's content, or an HTTP status to fail with."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.behave, self.requests, self.keys = careful, [], set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that a test has killed is no fault."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.add(self.headers["Authorization"])
        step, inputs = request["response_format"]["json_schema"]["name"], request["messages"][1]["content"]
        content = self.server.behave(step, json.loads(inputs))
        status = content if isinstance(content, int) else 200
        message = {"role": "assistant", "content": content if isinstance(content, str) else json.dumps(content)}
        reply = {"choices": [{"index": 0, "message": message}], "usage": {"total_tokens": 1000}}
        body = json.dumps(reply if status == 200 else {"error": {"message": self.headers["Authorization"]}}).encode()
        self.send_response(status)
        for header in (("Content-Type", "application/json"), ("Content-Length", len(body)), ("retry-after-ms", 1)):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
