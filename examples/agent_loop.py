"""Acts on a small model's accepted answers, and hands the rest to a larger model.

    nimble serve --model router --model HuggingFaceTB/SmolLM2-1.7B-Instruct
    python examples/agent_loop.py http://127.0.0.1:8000 < tickets.txt

The first model is one that was trained or calibrated with --max-error. Each line of input is a ticket.
"""

import os
import sys

import httpx2

key = os.environ.get("NIMBLE_API_KEY")
client = httpx2.Client(base_url=sys.argv[1], headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=120)
small, large, *_ = client.get("/v1/models").raise_for_status().json()["models"]


def ask(model, text, schema):
    reply = client.post("/v1/score", json={"model": model["name"], "text": text, "schema": schema})
    return reply.raise_for_status().json()["fields"]


def act(ticket, question, answer, source):
    """Put your own action here. The guarantee covers only the answers whose source is `accepted`."""
    print(ticket, question, answer, source, sep="\t")


for ticket in filter(None, map(str.strip, sys.stdin)):
    doubtful = {}
    for name, field in ask(small, ticket, small["x_schema"]).items():
        if field.get("accepted"):
            act(ticket, name, field["value"], "accepted")
        else:
            doubtful[name] = small["x_schema"][name]
    for name, field in ask(large, ticket, doubtful).items() if doubtful else ():
        act(ticket, name, field["value"], large["name"])
