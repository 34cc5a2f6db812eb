"""Anthropic's Messages API and OpenAI's Chat Completions and Responses APIs on loopback, for the real SDKs to talk to.

The shapes of requests are those of the SDKs' own types, and the errors those of each API's documentation. The model is
the scripted solver unless a test gives another.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from delta_world.core.environment import Call
from delta_world.tasks import get_task

KEY = "sk-test-5ecre7"
PRICES = ["api.input_price=1", "api.output_price=5", "api.cached_input_price=0.1", "api.cache_write_price=1.25"]
TROUBLE = ["rate_limit", "overload", "drop", "malformed"]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_RUN = "Error: the call was not run."


class Rejected(Exception):
    def __init__(self, status, message, kind="invalid_request_error", code=None, headers=None):
        self.status, self.message, self.kind, self.code, self.headers = status, message, kind, code, headers or {}


def require(condition, message):
    if not condition:
        raise Rejected(400, message)


def shorten_retry_pauses(monkeypatch):
    for sdk in ("anthropic", "openai"):
        monkeypatch.setattr(f"{sdk}._base_client.INITIAL_RETRY_DELAY", 0.001)


def solver_of(tasks, fails=()):
    """A model that plays these tasks as the solver does, and submits nonsense at once on those in `fails`."""
    by_prompt = {get_task(task).prompt: task for task in tasks}

    def model(prompt, outputs):
        if by_prompt[prompt] in fails:
            return [Call("submit", {"answer": "no idea"})]
        solver = get_task(by_prompt[prompt]).solve()
        call = next(solver)
        for output in outputs:
            if not output.startswith(_NOT_RUN):
                call = solver.send(output)
        return [call]

    return model


class Anthropic:
    path, base, variable = "/v1/messages", "", "ANTHROPIC_API_KEY"
    fields = frozenset(["model", "max_tokens", "messages", "system", "tools", "temperature", "cache_control"])
    errors = {  # noqa: RUF012
        "rate_limit": (429, "This request would exceed your rate limit", "rate_limit_error"),
        "overload": (529, "Overloaded", "overloaded_error"),
        "quota": (400, "Your credit balance is too low to access the Anthropic API."),
        "usage_limit": (400, "You have reached your specified API usage limits."),
        "spend_limit": (429, "Usage is paused.", "rate_limit_error", "enforced_spend_limit_reached"),
        "context": (400, "prompt is too long: 200251 tokens > 200000 maximum"),
        "no_model": (404, "model: mock", "not_found_error"),
    }
    malformed = Call("run_sql", {"sql": "SELECT 1"})

    def error(self, error):
        details = {"details": {"error_code": error.code}} if error.code else {}
        return {"type": "error", "error": {"type": error.kind, "message": error.message, **details}}

    def rejection_of(self, option):
        return f"`{option}` is deprecated for this model."

    def conversation(self, request):
        """The prompt and the tools' outputs so far."""
        require(isinstance(request.get("max_tokens"), int), "max_tokens: Field required")
        for tool in request["tools"]:
            require(set(tool) == {"name", "description", "input_schema"}, "tools.0.input_schema: Field required")
        first, *rest = request["messages"]
        require(first["role"] == "user", 'messages: Unexpected role. Use the top-level "system" parameter')
        require(len(rest) % 2 == 0, "The conversation must end with a user message.")
        outputs = []
        for said, answered in zip(rest[::2], rest[1::2], strict=True):
            require((said["role"], answered["role"]) == ("assistant", "user"), "messages: Unexpected role")
            blocks = said["content"]
            require(all(b["text"].strip() for b in blocks if b["type"] == "text"), "text blocks must be non-empty")
            require(blocks[0] == self._thinking(), "`thinking` blocks cannot be modified")
            ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
            results = answered["content"]
            require(
                [result.get("tool_use_id") for result in results] == ids,
                "`tool_use` ids were found without `tool_result` blocks immediately after",
            )
            require(all(r["content"] or not r.get("is_error") for r in results), "content cannot be empty if is_error")
            outputs += [result["content"] for result in results]
        return first["content"], outputs

    def reply(self, number, text, calls, stop, usage):
        uses = [
            {"type": "tool_use", "id": f"toolu_{number}_{index}", "name": call.tool, "input": call.arguments}
            for index, call in enumerate(calls)
        ]
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": "mock",
            "content": [self._thinking(), {"type": "text", "text": text}, *uses],
            "stop_reason": {"cut": "max_tokens", "refusal": "refusal"}.get(stop, "tool_use" if calls else "end_turn"),
            "usage": dict(zip(names, usage, strict=True)),
        }

    def _thinking(self):
        return {"type": "thinking", "thinking": "A private thought.", "signature": "c2lnbmVk"}


class OpenAi:
    path, base, variable = "/v1/chat/completions", "/v1", "OPENAI_API_KEY"
    fields = frozenset(["model", "messages", "tools", "temperature", "max_tokens", "max_completion_tokens"])
    errors = {  # noqa: RUF012
        "rate_limit": (429, "Rate limit reached for requests", "requests", "rate_limit_exceeded"),
        "overload": (503, "The engine is currently overloaded", "server_error"),
        "quota": (429, "You exceeded your current quota", "insufficient_quota", "insufficient_quota"),
        "usage_limit": (429, "Limit reached", "insufficient_quota", "organization_usage_limit_exceeded"),
        "spend_limit": (429, "Limit reached", "insufficient_quota", "project_spend_limit_exceeded"),
        "context": (400, "Your messages are too long.", "invalid_request_error", "context_length_exceeded"),
        "no_model": (404, "The model `mock` does not exist", "invalid_request_error", "model_not_found"),
    }
    malformed = Call("functions.run_sql", '{"query": "SELECT 1')

    def error(self, error):
        return {"error": {"message": error.message, "type": error.kind, "param": None, "code": error.code}}

    def rejection_of(self, option):
        return f"Unsupported parameter: '{option}' is not supported with this model."

    def conversation(self, request):
        require(not {"max_tokens", "max_completion_tokens"} <= set(request), "Setting both limits is not supported.")
        require(all(tool["type"] == "function" and tool["function"]["name"] for tool in request["tools"]), "tools")
        _, first, *rest = request["messages"]
        outputs, open_ids = [], []
        for message in rest:
            if message["role"] == "tool":
                require(message.get("tool_call_id") in open_ids, "A 'tool' message must answer preceding 'tool_calls'")
                require(isinstance(message["content"], str), "Invalid type for 'content'")
                open_ids.remove(message["tool_call_id"])
                outputs.append(message["content"])
                continue
            require(not open_ids, "'tool_calls' must be followed by tool messages responding to each 'tool_call_id'")
            require(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.")
            for call in message.get("tool_calls", []):
                require(_NAME.fullmatch(call["function"]["name"]), "Invalid 'name': string does not match pattern.")
                json.loads(call["function"]["arguments"])  # As vLLM does.
                open_ids.append(call["id"])
        require(not open_ids, "'tool_calls' must be followed by tool messages responding to each 'tool_call_id'")
        return first["content"], outputs

    def reply(self, number, text, calls, stop, usage):
        message = {"role": "assistant", "content": text or None, "refusal": None}
        for index, call in enumerate(calls):
            arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
            function = {"name": call.tool, "arguments": arguments}
            made = {"id": f"call_{number}_{index}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
        finish = {"cut": "length", "refusal": "content_filter"}.get(stop, "tool_calls" if calls else "stop")
        plain, output, read, written = usage
        return {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion",
            "created": 0,
            "model": "mock",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": plain + read + written,
                "completion_tokens": output,
                "total_tokens": sum(usage),
                "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
            },
        }


class Responses(OpenAi):
    path = "/v1/responses"
    fields = frozenset(["model", "input", "tools", "temperature", "max_output_tokens", "store", "include", "reasoning"])

    def rejection_of(self, option):
        if option == "include":
            return "Encrypted content is not supported with this model."
        return super().rejection_of(option)

    def conversation(self, request):
        for tool in request["tools"]:
            require(
                {"type", "name", "parameters", "strict"} <= set(tool), "Missing required parameter: 'tools[0].name'"
            )
        _, first, *rest = request["input"]
        outputs, open_ids, reasoned = [], [], False
        for item in rest:
            require(None not in item.values(), "Unknown parameter: 'input[2].status'")
            if item.get("type") == "reasoning":
                require(item["encrypted_content"] == "c2VhbGVk", "Items are not persisted when `store` is false")
                reasoned = True
            elif item.get("type") == "function_call":
                require(reasoned or "id" not in item, "'function_call' was provided without its 'reasoning' item")
                require(_NAME.fullmatch(item["name"]), "Invalid 'name': string does not match pattern.")
                open_ids.append(item["call_id"])
            elif item.get("type") == "function_call_output":
                open_ids.remove(item["call_id"])
                outputs.append(item["output"])
                reasoned = False
        require(not open_ids, "No tool output found for function call")
        return first["content"], outputs

    def reply(self, number, text, calls, stop, usage):
        thought = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "c2VhbGVk"}
        output = [thought | {"status": None}]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content})
        for index, call in enumerate(calls):
            arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
            ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
            output.append({"type": "function_call", **ids, "name": call.tool, "arguments": arguments})
        reason = {"cut": "max_output_tokens", "refusal": "content_filter"}.get(stop)
        plain, written_out, read, written = usage
        return {
            "id": f"resp_{number}",
            "object": "response",
            "status": "failed" if stop == "failed" else "incomplete" if reason else "completed",
            "error": {"code": "server_error", "message": "The model failed."} if stop == "failed" else None,
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "usage": {
                "input_tokens": plain + read + written,
                "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
                "output_tokens": written_out,
                "total_tokens": sum(usage),
            },
        }


class ApiMock:
    """`with ApiMock("anthropic", solver_of(tasks), TROUBLE) as mock`; then `mock.name`, `.overrides`, `.environment`.

    `model(prompt, outputs)` gives a list of calls, or text. Each request takes the next of `faults`: `None`, a key of
    the dialect's `errors`, or `drop`, `garbage`, `malformed`, `cut` or `refusal`. `rejects` names options that the
    model does not take. `invalid` collects what the real API would reject, and `dollars` is the bill at `PRICES`.
    The provider `responses` stands for OpenAI itself, so a test must make its URL pass for OpenAI's.
    """

    def __init__(self, provider, model, faults=(), *, rejects=(), key=KEY):
        self.dialect = {"anthropic": Anthropic, "openai": OpenAi, "responses": Responses}[provider]()
        self.name = "anthropic:mock" if provider == "anthropic" else "openai:mock"
        self.model, self.faults, self.rejects, self.key = model, [*faults], rejects, key
        self.requests, self.invalid, self.replies, self.dollars = [], [], 0, 0.0
        self.waits = {"retry-after": "1", "retry-after-ms": "20"}
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.dialect.base}"
        self.overrides = [f"api.base_url={self.url}", *PRICES]
        self.environment = {self.dialect.variable: key} if key else {}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, headers, request):
        """A reply's body, or `None` to drop the connection."""
        with self._lock:
            self.requests.append(request)
            prompt, outputs = self._checked(path, headers, request)
            fault = self.faults.pop(0) if self.faults else None
        if fault in self.dialect.errors:
            raise Rejected(*self.dialect.errors[fault], headers=self.waits if fault == "rate_limit" else None)
        if fault in ("drop", "garbage"):
            return None if fault == "drop" else "<html>A proxy's page</html>"
        said = [self.dialect.malformed] if fault == "malformed" else self.model(prompt, outputs)
        text, calls = (said, []) if isinstance(said, str) else ("", said)
        usage = (len(prompt) // 4, 50, 200 * len(outputs), 100)
        with self._lock:
            self.replies += 1
            self.dollars += (usage[0] + 5 * usage[1] + 0.1 * usage[2] + 1.25 * usage[3]) / 1e6
            return self.dialect.reply(self.replies, text, calls, fault, usage)

    def _checked(self, path, headers, request):
        given = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.key and given != self.key:
            raise Rejected(401, f"Incorrect API key provided: {given}", "authentication_error")
        for option in self.rejects:
            require(option not in request, self.dialect.rejection_of(option))
        try:
            require(path == self.dialect.path, f"No such route: {path}")
            require(set(request) <= self.dialect.fields, "Extra inputs are not permitted")
            return self.dialect.conversation(request)
        except (Rejected, LookupError, TypeError, ValueError) as error:
            self.invalid.append(getattr(error, "message", repr(error)))
            raise Rejected(400, self.invalid[-1]) from None


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # With the usual 5, a busy machine drops connections that no test asked it to.


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock, request = self.server.mock, json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            status, headers, body = 200, {}, mock.answer(self.path, self.headers, request)
        except Rejected as error:
            status, headers, body = error.status, error.headers, mock.dialect.error(error)
        if body is None:
            return
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
