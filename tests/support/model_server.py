"""A scripted model over real HTTP. It speaks both wire formats and is as strict as the providers are.

with ModelServer() as server:
    server.script(call("read_file", path="a.py"), say("Done"))
    ...
    assert "a.py" in text_of(server.requests[1])
"""

import itertools
import json
import re
import threading
from collections import deque
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Replies


@dataclass(frozen=True)
class Answer:
    """A reply of the model. The server encodes it in the wire format of the request."""

    text: str | None = None
    calls: tuple = ()  # of (name, arguments as text, id or None for a fresh one)
    refusal: str | None = None
    finish: str | None = None  # as Chat Completions names it
    usage: tuple | None = ()  # (input, output); () counts four characters a token; None leaves it out
    fields: dict = field(default_factory=dict)  # added to the top of the body


@dataclass(frozen=True)
class RawResponse:
    """An HTTP response that is sent exactly as given."""

    status: int | None
    body: bytes = b""
    headers: dict = field(default_factory=dict)


HANG = RawResponse(None)  # no answer for as long as the server lives
DROP = RawResponse(None, b"drop")  # the connection is closed with no answer


def say(content, **details):
    """Return a text reply. `content` is text or a value to send as JSON; `details` are fields of `Answer`."""
    return Answer(text=content if isinstance(content, str) else json.dumps(content), **details)


def call(name, /, **arguments):
    """Return a reply with one tool call."""
    return raw_call(name, json.dumps(arguments))


def raw_call(name, arguments, id=None):
    """Return a tool call whose arguments are sent as given, valid JSON or not."""
    return Answer(calls=((name, arguments, id),))


def calls(*several, **details):
    """Combine several tool calls into one reply."""
    return Answer(calls=tuple(one for answer in several for one in answer.calls), **details)


def refuse(text="I cannot help with that."):
    return Answer(refusal=text)


def cut_off(answer):
    return replace(answer, finish="length")


def filtered():
    return Answer(finish="content_filter")


def raw(status, body, headers=None):
    """Return an HTTP response. `body` is text, or a value to send as JSON."""
    text, kind = (body, "text/html") if isinstance(body, str) else (json.dumps(body), "application/json")
    return RawResponse(status, text.encode(), {"Content-Type": kind} | (headers or {}))


def fail(status, message, code=None, param=None, type="invalid_request_error", retry_after=0):
    """Return an API error. A retryable one has `Retry-After: 0`, unless `retry_after` is a number or None."""
    asks = retry_after is not None and (retry_after or status == 429 or status >= 500)
    error = {"message": message, "type": type, "param": param, "code": code}
    return raw(status, {"error": error}, {"Retry-After": str(retry_after)} if asks else {})


def overflow(window=None):
    """Return a context length error. The client learns the size only if `window` is given."""
    message = f"This model's maximum context length is {window} tokens."
    unnamed = "Your input exceeds the context window of this model."
    return fail(400, message if window else unnamed, code="context_length_exceeded", param="messages")


def no_credit():
    return fail(429, "You exceeded your current quota.", "insufficient_quota", type="insufficient_quota")


# Reading a request, whatever its format


def items_of(request):
    return request["messages"] if "messages" in request else request["input"]


def _text(item):
    content = item.get("content") or item.get("output") or ""
    parts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    called = [one["function"] for one in item.get("tool_calls", [])] + [item] * ("arguments" in item)
    return "\n".join(filter(None, parts + [f"{one['name']} {one['arguments']}" for one in called]))


def text_of(request):
    """Return the whole conversation as text: prompts, answers, tool calls and their results."""
    return "\n".join(filter(None, map(_text, items_of(request))))


def results_of(request):
    """Return the text of each tool result, oldest first."""
    return [_text(item) for item in items_of(request) if _result_id(item) is not None]


def tools_of(request):
    """Return the definition of each offered tool, by name."""
    functions = [tool.get("function", tool) for tool in request.get("tools", [])]
    return {function["name"]: function for function in functions}


def format_of(request):
    """Return the requested answer format (type, name, schema, strict), or {}."""
    asked = request.get("response_format") or request.get("text", {}).get("format") or {}
    return {key: value for key, value in asked.items() if key != "json_schema"} | asked.get("json_schema", {})


def request_kind(request):
    """Return the name of the answer that a request asks for, such as "review", "reply" or "refutation".

    A request of the agent's loop has none.
    """
    submit = [name.removeprefix("submit_") for name in tools_of(request) if name.startswith("submit_")]
    return submit[0] if submit else format_of(request).get("name")


def default_handlers():
    """Return handlers for a review's later passes: a model that upholds its findings and writes no tests."""

    def uphold(request):
        claims = re.findall(r"^Claim (\d+):$", text_of(request), re.MULTILINE)
        return say({"rulings": [{"id": int(id), "reason": "It holds.", "refuted": False} for id in claims]})

    def agree(request):
        claims = re.findall(r"^Claim (\d+):$", text_of(request), re.MULTILINE)
        code = "\n".join(re.findall(r"^\d+ [-+ ].*", text_of(request), re.MULTILINE))
        return say({"checks": [{"id": int(id), "mended": True, "quote": code} for id in claims]})

    return {
        "refutation": uphold,
        "mending": agree,
        "reproduction": lambda _: say({"test": None}),
        "confirmation": lambda _: say({"reason": "It is the same fault.", "as_stated": True}),
        "overview": lambda _: say({"summary": ""}),
    }


def _result_id(item):
    return item["call_id"] if item.get("type") == "function_call_output" else item.get("tool_call_id")


def _calls_in(item):
    if item.get("type") == "function_call":
        return [item | {"id": item["call_id"]}]
    return [one["function"] | {"id": one["id"]} for one in item.get("tool_calls", [])]


# The providers' rules. Each raises InvalidRequest with the text of a 400.


class InvalidRequest(Exception):
    """A request that a real provider would reject."""


_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_KEYWORDS = {
    "type",
    "enum",
    "description",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "anyOf",
}
_PARAMETERS = {
    "messages": {"model", "messages", "tools", "response_format", "max_tokens", "max_completion_tokens"},
    "input": {"model", "input", "tools", "text", "max_output_tokens", "store", "include"},
}


def _require(condition, message):
    if not condition:
        raise InvalidRequest(message)


def check_schema(schema, depth=0):
    """Reject a schema that uses anything outside every provider's strict mode."""
    _require(depth or schema.get("type") == "object", "Invalid schema: the root must be an object")
    _require(depth <= 10, "Invalid schema: nested too deeply")
    _require(set(schema) <= _KEYWORDS, f"Invalid schema: {set(schema) - _KEYWORDS} is not permitted")
    _require("type" in schema or "anyOf" in schema, "Invalid schema: it must have a 'type' key")
    if schema.get("type") == "object":
        _require(schema.get("additionalProperties") is False, "Invalid schema: an object must be closed")
        _require(schema.get("required") == list(schema["properties"]), "Invalid schema: all must be required")
    _require(schema.get("type") != "array" or "items" in schema, "Invalid schema: an array needs items")
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", [])]
    for part in inner + ([schema["items"]] if "items" in schema else []):
        check_schema(part, depth + 1)


def _check_request(request, history):
    _require(history in request and request.get("model"), f"Missing parameter: 'model' or '{history}'")
    unknown = set(request) - _PARAMETERS[history]
    _require(not unknown, f"Unsupported parameter: {unknown}")
    _require(history == "messages" or request.get("store") is False, "The conversation would be stored")
    asked = format_of(request)
    _require(not (asked and "tools" in request), "With an answer format, a model never calls functions")
    _require(request.get("tools") != [], "Invalid 'tools': empty array")
    for tool in request.get("tools", []):
        _require(("function" in tool) == (history == "messages"), "A tool is in the other wire format")
    for named in [*tools_of(request).values(), *[asked] * ("schema" in asked)]:
        _require(_NAME.fullmatch(named["name"]), f"Invalid name: {named['name']}")
        check_schema(named.get("parameters") or named["schema"])
    if asked.get("type") == "json_object":
        _require("json" in text_of(request).lower(), "The messages must contain the word 'json'")
    _check_history(items_of(request))


def _check_history(items):
    waiting, seen = set(), set()
    unanswered = "Calls must be followed by tool messages responding to each 'tool_call_id'"
    for item in items:
        if (answered := _result_id(item)) is not None:
            _require(
                answered in waiting, "Messages with role 'tool' must be a response to a call before them"
            )
            waiting.remove(answered)
        elif item.get("type") not in ("function_call", "reasoning", "message"):
            _require(not waiting, unanswered)
            _require(_text(item), "A message must not be empty")
        for one in _calls_in(item):
            _require(one["id"] and one["id"] not in seen, f"Empty or repeated call id: '{one['id']}'")
            _require(_NAME.fullmatch(one["name"]), f"Invalid name: {one['name']}")
            _require(_is_object(one["arguments"]), "The arguments of an earlier call are not a JSON object")
            waiting.add(one["id"])
            seen.add(one["id"])
    _require(not waiting, unanswered)


def _is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except (TypeError, ValueError):
        return False


def _check_echoes(items):
    """Check that the reasoning data of earlier replies is sent back, in the same place."""
    for before, item in itertools.pairwise([{}, *items]):
        for one in item.get("tool_calls", []):
            signature = one.get("extra_content", {}).get("google", {}).get("thought_signature")
            _require(signature and item.get("reasoning_details"), "A call is missing its thought_signature")
        if item.get("type") == "function_call":
            follows = before.get("encrypted_content") == f"sealed-{item.get('id')}"
            _require(follows, "A 'function_call' was provided without its required 'reasoning' item")


# The two formats


def _chat_body(answer, number, reasons):
    message = {"role": "assistant", "content": answer.text, "refusal": answer.refusal, "annotations": []}
    for index, (name, arguments, id) in enumerate(answer.calls):
        one = {"id": f"call_{number}_{index}" if id is None else id, "type": "function"}
        one["function"] = {"name": name, "arguments": arguments}
        if reasons:
            one["extra_content"] = {"google": {"thought_signature": f"signed-{number}-{index}"}}
            message["reasoning_details"] = [{"type": "reasoning.encrypted", "data": f"sealed-{number}"}]
        message.setdefault("tool_calls", []).append(one)
    finish = answer.finish or ("tool_calls" if answer.calls else "stop")
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
    }


def _responses_body(answer, number, reasons):
    output = []
    if answer.text is not None or answer.refusal:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        content = [{"type": "refusal", "refusal": answer.refusal} if answer.refusal else part]
        output.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content})
    for index, (name, arguments, id) in enumerate(answer.calls):
        item = f"fc_{number}_{index}"
        if reasons:
            sealed = {"summary": [], "encrypted_content": f"sealed-{item}"}
            output.append({"type": "reasoning", "id": f"rs_{number}_{index}"} | sealed)
        call_id = f"call_{number}_{index}" if id is None else id
        output.append(
            {"type": "function_call", "id": item, "call_id": call_id, "name": name, "arguments": arguments}
        )
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(answer.finish)
    return {
        "object": "response",
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "error": None,
        "output": output,
    }


def _encode_reply(answer, request, number, reasons):
    chat = "messages" in request
    body = (_chat_body if chat else _responses_body)(answer, number, reasons)
    if answer.usage is not None:
        counts = answer.usage or (len(json.dumps(request)) // 4, len(json.dumps(body)) // 4)
        names = ("prompt_tokens", "completion_tokens") if chat else ("input_tokens", "output_tokens")
        body["usage"] = dict(zip(names, counts, strict=True)) | {"total_tokens": sum(counts)}
    return raw(200, {"id": f"reply_{number}", "model": request["model"]} | body | answer.fields)


# The server


class ModelServer:
    """An HTTP server that answers model requests from a script.

    A request is answered by the entry of `handlers` for its `request_kind`, or else by the next scripted
    reply, or else by the function `respond`. A request that breaks a provider's rule gets a 400, and fails
    the test when the server closes.

    `requests`, `paths` and `headers` record every POST. `pages` maps a path to the JSON that a GET returns.
    With `reasons`, tool calls carry signatures and reasoning items, and a request that drops them is refused.
    """

    def __init__(self, reasons=False, tls=None):
        self._tls = tls  # an ssl.SSLContext
        self.reasons = reasons
        self.respond = None
        self.handlers = default_handlers()
        self.requests, self.paths, self.headers = [], [], []
        self.pages = {}
        self.faults = []
        self._script = deque()
        self._lock = threading.Lock()
        self.closing = threading.Event()

    def script(self, *replies):
        self._script.extend(replies)

    @property
    def unused(self):
        """The number of scripted replies that are left."""
        return len(self._script)

    def asked(self, kind):
        """Return the requests of one `request_kind`."""
        return [request for request in self.requests if request_kind(request) == kind]

    def reset(self):
        """Forget the script, the handlers and the recorded requests, so that tests can share a server."""
        self.respond = None
        self.handlers = default_handlers()
        for record in self._script, self.requests, self.paths, self.headers:
            record.clear()

    def __enter__(self):
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.model = self
        if self._tls:
            self._http.socket = self._tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._http.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "PULLWRIGHT_MODEL": "scripted"}
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,))
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()
        if self.faults and kind is None:
            raise self.faults[0]

    def answer(self, path, headers, request):
        history = {"/v1/chat/completions": "messages", "/v1/responses": "input"}.get(path.partition("?")[0])
        with self._lock:
            self.requests.append(request)
            self.paths.append(path)
            self.headers.append(headers)
            number = len(self.requests)
        if history is None:
            return raw(404, "404 page not found")
        try:
            _check_request(request, history)
            if self.reasons:
                _check_echoes(items_of(request))
            reply = self._next(request)
        except Exception as fault:
            self.faults.append(fault)
            return fail(400, f"{type(fault).__name__}: {fault}")
        return _encode_reply(reply, request, number, self.reasons) if isinstance(reply, Answer) else reply

    def _next(self, request):
        if handler := self.handlers.get(request_kind(request)):
            return handler(request)
        with self._lock:
            if self._script:
                return self._script.popleft()
        return self.respond(request) if self.respond else fail(400, "The test's script has no reply left.")


class _Http(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.model.pages.get(self.path)
        self._send(raw(404, "404 page not found") if page is None else raw(200, page))

    def do_POST(self):
        body = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(body) < length:
            return  # the client was killed while sending
        reply = self.server.model.answer(self.path, self.headers, json.loads(body))
        if reply is HANG:
            self.server.model.closing.wait()
        elif reply is not DROP:
            self._send(reply)

    def _send(self, reply):
        try:
            self.send_response(reply.status)
            for name, value in (reply.headers | {"Content-Length": len(reply.body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body)
        except ConnectionError:
            pass  # the client was cancelled or killed, as some tests intend

    def log_message(self, *_):
        pass
