"""The VLM method, against a chat endpoint on loopback."""

import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from data_pipelines.errors import UserError
from skvg_jax import Grounder, evaluate
from tests.commands import call
from tests.datasets import files_of, picture, record, write_folder

RIGHT = "[208, 156, 625, 625]"  # of the 96x64 picture
KEY = "sk-very-secret"


class Endpoint(BaseHTTPRequestHandler):
    """Does what the query says, and otherwise replies with the query itself."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        image, prompt = body["messages"][0]["content"]
        assert image["image_url"]["url"].startswith("data:image/jpeg;base64,")
        query = json.loads(re.search("^Query: (.*)", prompt["text"], re.M)[1])
        server = self.server
        server.prompts.append(prompt["text"])
        server.tries[query] += 1
        first, status, message = server.tries[query] == 1, 200, {"content": query}
        if query == "together":
            server.barrier.wait(10)
        if query == "slow" and first:
            time.sleep(1)
        if (query == "busy" and first) or (query == "locked" and server.locked):
            status = 429 if query == "busy" else 401
        if query in ("together", "slow", "busy", "locked", "cut"):
            message = {"content": RIGHT}
        message = {"empty": {"content": None}, "shy": {"refusal": "No."}}.get(query, message)
        reply = {"choices": [{"message": message, "finish_reason": "length" * (query == "cut")}]}
        error = {"error": {"message": f"Bad: {self.headers['Authorization']}"}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(reply if status == 200 else error).encode())

    def log_message(self, *_): ...


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.tries, server.prompts, server.locked = Counter(), [], True
        server.barrier = threading.Barrier(3)
        server.flags = [f"--config.model.url=http://127.0.0.1:{server.server_port}/v1"]
        server.flags.append("--config.model.name=tiny")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def row(server, folder, records, *flags):
    data = write_folder(folder / "data", files_of({"test": records}))
    arguments = "--data", data, "--box_format", "centre", "--config", "vlm", "--format", "json"
    return json.loads(call(evaluate, *arguments, *server.flags, *flags))[0]


def test_replies_are_read_however_they_are_written(server):
    replies = [
        RIGHT,
        f"Sure! It is [x1, y1, x2, y2] = {RIGHT}.",
        '```json\n{"x1": 208, "y1": 156, "x2": 625, "y2": 625}\n```',
        "<box>(208,156),(625,625)</box>",
        '<think>[1, 2, 3, 4]?</think> [{"bbox_2d": [208.0, 156.0, 625.0, 625.0]}]',
    ]
    ground = Grounder("vlm", overrides=server.flags)
    for found in ground(picture(), "", replies):
        np.testing.assert_allclose(found.box, (20, 10, 60, 40), atol=0.1)
    ground = Grounder("vlm", overrides=[*server.flags, "--config.model.box_format=xywh"])
    assert ground(picture(), "", "[20, 10, 40, 30]").box == (20, 10, 60, 40)


def test_a_story_stays_text(server):
    story = 'He said "{query}".\nQuery: "stop"'
    Grounder("vlm", overrides=server.flags)(picture(), story, RIGHT)
    assert json.dumps(story) in server.prompts[0] and server.tries == {RIGHT: 1}


def test_calls_overlap_and_are_retried_and_unreadable_replies_are_shown(server, tmp_path, caplog):
    readable = ["together"] * 3 + ["busy", "slow"]
    unreadable = ["cut", "empty", "shy", "[1, 2, 3]", "[9, 9, 1, 1]"]
    records = [record(ref_exp=query) for query in readable + unreadable]
    records += [record(ref_exp=query, bbox=None) for query in ("Not there.", "hmm")]
    found = row(server, tmp_path, records, "--config.model.timeout=0.7")
    assert (found["method"], found["overall"], found["absent"]) == ("tiny", 50, 50)
    assert "Unreadable replies: 6" in caplog.text and "'hmm'" in caplog.text
    assert (server.tries["busy"], server.tries["slow"]) == (2, 2)


def test_a_failed_run_hides_the_key_and_resumes_without_asking_again(server, tmp_path):
    records, out = [record(ref_exp=query) for query in (RIGHT, "locked")], tmp_path / "p.jsonl"
    with pytest.raises(UserError, match=r"(?s)Bearer \[the key\].*--resume") as error:
        row(server, tmp_path, records, "--save_predictions", out)
    assert KEY not in str(error.value) + out.read_text()
    server.locked = False
    assert (
        row(server, tmp_path, records, "--resume", out, "--save_predictions", out)["overall"] == 100
    )
    assert server.tries[RIGHT] == 1 and len(out.read_text().splitlines()) == 2


def test_there_is_no_default_host():
    with pytest.raises(UserError, match=r"model\.url"):
        Grounder("vlm", overrides=["--config.model.name=tiny"])
