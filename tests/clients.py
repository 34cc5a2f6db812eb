"""What the tests of the Python API and of the adapters share."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from services import metric

from delta_world.tasks import prompt_of, solver_of


def solve(task, run):
    """Give each of the solver's calls to `run`, which returns its observation."""
    script = solver_of(task)
    with suppress(StopIteration):
        call = next(script)
        while True:
            call = script.send(run(call))


def next_call(task, observations):
    """What the solver does after these observations; `None` once it has submitted."""
    script = solver_of(task)
    with suppress(StopIteration):
        call = next(script)
        for observation in observations:
            call = script.send(observation)
        return call


@contextmanager
def serving_solver(tasks, act=next_call, requests=None):
    """A model behind OpenAI's two APIs, which makes the call that `act` gives. Gives its URL."""
    task_of = {prompt_of(task): task for task in tasks}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if requests is not None:
                requests.append(body)
            items = body.get("messages") or body["input"]
            task = task_of[next(item["content"] for item in items if item.get("role") == "user")]
            seen = [i.get("output", i.get("content")) for i in items if "output" in i or i.get("role") == "tool"]
            call, name = act(task, seen), f"call-{len(seen)}"
            function = call and {"name": call.tool, "arguments": json.dumps(call.arguments)}
            answer = (_completion if "messages" in body else _response)(function, name)
            kind, text = "application/json", json.dumps({"id": name, "model": body["model"], **answer})
            if body.get("stream"):
                chunk = json.loads(text) | {"object": "chat.completion.chunk"}
                chunk["choices"][0]["delta"] = chunk["choices"][0].pop("message")
                kind, text = "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
            with suppress(ConnectionError):
                self.send_response(200)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _completion(function, name):
    calls = {"tool_calls": [{"index": 0, "id": name, "type": "function", "function": function}]} if function else {}
    message = {"role": "assistant", "content": None if function else "Done.", **calls}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if function else "stop"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}


def _response(function, name):
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    said = {"type": "message", "role": "assistant", "content": [text]}
    item = {"type": "function_call", "call_id": name, **function} if function else said
    about = {"object": "response", "created_at": 0, "parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
    return {**about, "output": [{"id": name, "status": "completed", **item}]}


def await_open_episodes(url, count, seconds=30):
    deadline = time.monotonic() + seconds
    while metric(url, "open_episodes") != count:
        assert time.monotonic() < deadline, f"{metric(url, 'open_episodes')} episodes are open, not {count}"
        time.sleep(0.1)
