"""Builds requests and parses replies in OpenAI's two wire formats, Chat Completions and Responses.

Compatible servers each support a different subset of these, which a `Dialect` describes.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from pullwright.model.errors import ApiError
from pullwright.model.messages import AssistantMessage, Message, ToolCall, ToolResult, ToolSpec
from pullwright.model.settings import Api, ModelSettings
from pullwright.model.structured import schema_name, strict_schema

Feature = Literal[
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "strict functions",
    "strict answers",
    "json_schema",
    "json_object",
    "include",
    "system role",
    "echo",  # the server's own fields, sent back
    "old echo",  # those in this conversation, which another key or model may have made
]
_NEEDS_RESPONSES = r"v1/responses|responses (api|endpoint)|not a chat model|chatCompletion operation does not"
_UNKNOWN = r"unsupported|not supported|unknown|unrecognized|unexpected|not permitted|not allowed"
_FORMAT = r"response.?format|text\.format|json.?(schema|object|mode)|structured.?output|response.?schema"
# How an error names each feature. The first that matches, and that the request used, is dropped.
_FEATURE_PATTERNS: dict[Feature, str] = {
    "max_tokens": r"\bmax_tokens",
    "max_completion_tokens": r"max_completion_tokens",
    "max_output_tokens": r"max_output_tokens",
    "strict functions": r"\bstrict\b",
    "strict answers": r"\bstrict\b",
    "json_schema": _FORMAT,
    "json_object": _FORMAT,
    "include": r"param=include|['\"`]include['\"`]|encrypted content is not supported",
    "system role": r"not support 'system'|system (role|message)s? (is |are )?not supported",
    "old echo": r"encrypted.content|not persisted|type 'reasoning'|(invalid|corrupted) thought.signature",
    "echo": rf"\A(?=.*(reasoning|extra_content))(?=.*({_UNKNOWN}))",
}
_MIN_USEFUL_OUTPUT_TOKENS = 1024

Json = dict[str, Any]
FinishReason = Literal["complete", "cut off", "refused", "filtered"]

CHAT_PATH = "/chat/completions"
RESPONSES_PATH = "/responses"
# These live in the `text` and `calls` of an AssistantMessage, where a caller may mask or shorten them.
_NOT_ECHOED = {"message": ("content",), "function_call": ("call_id", "name", "arguments")}


@dataclass(frozen=True)
class Dialect:
    """The features that one server and model accept, learnt from errors and not from the model's name."""

    api: Api
    output_limit_names: tuple[Feature, Feature]  # for Chat Completions, in the order to try them
    max_output_tokens: int
    unsupported: frozenset[Feature] = frozenset()

    @classmethod
    def initial_guess(cls, settings: ModelSettings) -> "Dialect":
        """Return the dialect to try first: Responses at OpenAI, and Chat Completions elsewhere."""
        if settings.at_openai:
            return cls(settings.api or "responses", ("max_completion_tokens", "max_tokens"), settings.output)
        # Servers that dislike the old name say so, while Ollama ignores the new one in silence.
        return cls(settings.api or "chat", ("max_tokens", "max_completion_tokens"), settings.output)

    def supports(self, feature: Feature) -> bool:
        return feature not in self.unsupported

    def role(self, role: str) -> str:
        """Return the role to send. A server with no system role gets system messages as the user's."""
        return role if self.supports("system role") else "user"

    @property
    def echoes(self) -> bool:
        """Whether the server's own fields, such as encrypted reasoning, are sent back to it."""
        return self.supports("echo") and self.supports("old echo")

    @property
    def output_limit_name(self) -> Feature | None:
        """The name of the parameter that limits the output, or None if the server takes none."""
        names: tuple[Feature, ...] = self.output_limit_names if self.api == "chat" else ("max_output_tokens",)
        return next(filter(self.supports, names), None)

    def alternatives(self, error: ApiError, output_limit: int) -> list["Dialect"]:
        """Return the dialects that this error suggests, likeliest first. `output_limit` is the one sent."""
        found = []
        if self.api == "chat" and error.find(_NEEDS_RESPONSES):
            found.append(replace(self, api="responses"))
        lower = [number for number in error.numbers() if _MIN_USEFUL_OUTPUT_TOKENS <= number < output_limit]
        if lower and error.find(r"max_?(completion_|output_?)?tokens"):
            found.append(replace(self, max_output_tokens=max(lower)))
        if error.status != 402:
            named = [feature for feature, pattern in _FEATURE_PATTERNS.items() if error.find(pattern)]
            found += [replace(self, unsupported=self.unsupported | {feature}) for feature in named]
        return found

    def merged(self, other: "Dialect") -> "Dialect":
        """Add what a concurrent call has learnt. "old echo" is left out: it affects only one conversation."""
        return replace(
            self,
            api="responses" if other.api == "responses" else self.api,
            unsupported=(self.unsupported | other.unsupported) - {"old echo"},
            max_output_tokens=min(self.max_output_tokens, other.max_output_tokens),
        )


def _as_text(value: object) -> str:
    """Coerce a field to text. Servers send null for an empty string, and some send parsed arguments."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


_Text = Annotated[str, BeforeValidator(_as_text)]


@dataclass(frozen=True)
class ModelRequest:
    """One request to the model. It has tools or a shape, never both: given both, vLLM makes no calls."""

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    shape: type[BaseModel] | None = None
    schema_in_prompt: bool = False  # even if the server takes the schema as a parameter
    max_output_tokens: int | None = None


@dataclass(frozen=True)
class ModelReply:
    answer: AssistantMessage
    end: FinishReason
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int  # a part of the input
    fingerprint: str = ""  # of the server's software


def message_text(message: Message) -> str:
    """Return a message's text together with its tool calls, for counting tokens."""
    calls = message.calls if isinstance(message, AssistantMessage) else []
    return "\n".join([message.text, *(f"{call.name} {call.arguments}" for call in calls)])


def _tool_definition(tool: ToolSpec, dialect: Dialect) -> Json:
    parameters = strict_schema(tool.parameters)
    definition = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return definition | {"strict": True} if dialect.supports("strict functions") else definition


def _schema_definition(shape: type[BaseModel], dialect: Dialect) -> Json:
    definition = {"name": schema_name(shape), "schema": strict_schema(shape)}
    return definition | {"strict": True} if dialect.supports("strict answers") else definition


def _token_counts(body: Json, read: str, written: str) -> tuple[int | None, int | None, int]:
    """Return the input, output and cached tokens. `read` and `written` are the keys of the first two."""
    usage = body.get("usage")
    cached = _read_count(usage, f"{read}_details", "cached_tokens") or 0
    return _read_count(usage, read), _read_count(usage, written), cached


def _read_count(count: Any, *path: str) -> int | None:
    """Return a count, or None if the server gave none. Servers that do not count often say zero."""
    for name in path:
        count = count.get(name) if isinstance(count, dict) else None
    return count if isinstance(count, int) and count > 0 else None


# Chat Completions


def build_chat_request(request: ModelRequest, dialect: Dialect) -> Json:
    body: Json = {"messages": [_chat_message(message, dialect) for message in request.messages]}
    if request.tools:
        definitions = (_tool_definition(tool, dialect) for tool in request.tools)
        body["tools"] = [{"type": "function", "function": definition} for definition in definitions]
    elif request.shape and dialect.supports("json_schema"):
        schema = _schema_definition(request.shape, dialect)
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif request.shape and dialect.supports("json_object"):
        body["response_format"] = {"type": "json_object"}
    return body


def _chat_message(message: Message, dialect: Dialect) -> Json:
    if isinstance(message, ToolResult):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if not isinstance(message, AssistantMessage):
        return {"role": dialect.role(message.role), "content": message.text}
    echo = message.echo.get("chat", {}) if dialect.echoes else {}
    written: Json = echo.get("message", {}) | {"role": "assistant", "content": message.text or None}
    extras = echo.get("calls", [])
    for index, call in enumerate(message.calls):
        extra = extras[index] if index < len(extras) else {}
        function = {"name": call.name, "arguments": call.arguments}
        written.setdefault("tool_calls", []).append(
            extra | {"id": call.id, "type": "function", "function": function}
        )
    return written


class _WithExtras(BaseModel):
    """Keeps undeclared fields, such as signatures, since the server wants them back."""

    model_config = ConfigDict(extra="allow")

    def unknown(self) -> Json:
        return {key: value for key, value in (self.model_extra or {}).items() if value}


class _ChatFunction(BaseModel):
    name: _Text = ""
    arguments: _Text = ""


class _ChatToolCall(_WithExtras):
    id: _Text = ""
    function: _ChatFunction
    type: Any = None
    index: Any = None


class _ChatMessage(_WithExtras):
    content: str | list[Json] | None = None
    refusal: _Text = ""
    tool_calls: list[_ChatToolCall] | None = None
    function_call: _ChatFunction | None = None  # the legacy form
    role: Any = None
    annotations: Any = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "")) for part in self.content if part.get("type") == "text")
        return self.content or ""


class _ChatChoice(BaseModel):
    message: _ChatMessage | None = None
    finish_reason: _Text = ""
    error: Any = None


class _ChatCompletion(BaseModel):
    choices: list[_ChatChoice] = Field(min_length=1)
    system_fingerprint: _Text = ""


def parse_chat_reply(body: Json) -> ModelReply:
    """Parse a Chat Completions body. Raises ApiError or pydantic's ValidationError."""
    completion = _ChatCompletion.model_validate(body)
    choice = completion.choices[0]
    if choice.error or choice.finish_reason == "error":
        raise ApiError.inside_success({"error": choice.error or "The model failed while answering."})
    message = choice.message or _ChatMessage()
    # Calls can come with any finish_reason, so it says only whether the answer is whole.
    calls = message.tool_calls or []
    if not calls and message.function_call:
        calls = [_ChatToolCall(function=message.function_call)]
    echo = {"message": message.unknown(), "calls": [call.unknown() for call in calls]}
    answer = AssistantMessage(
        text=message.refusal or message.text(),
        calls=[
            ToolCall(id=call.id, name=call.function.name, arguments=call.function.arguments) for call in calls
        ],
        echo={"chat": echo} if echo["message"] or any(echo["calls"]) else {},
    )
    counts = _token_counts(body, "prompt_tokens", "completion_tokens")
    end = "refused" if message.refusal else _finish_reason(choice.finish_reason)
    return ModelReply(answer, end, *counts, completion.system_fingerprint)


def _finish_reason(finish_reason: str) -> FinishReason:
    if finish_reason == "refusal":
        return "refused"
    if finish_reason.startswith("content_filter"):
        return "filtered"
    return "cut off" if finish_reason.endswith("length") else "complete"


# Responses, used without server-side state


def build_responses_request(request: ModelRequest, dialect: Dialect) -> Json:
    items = [item for message in request.messages for item in _input_items(message, dialect)]
    body: Json = {"input": items, "store": False}  # by default, the provider would keep private code
    if request.tools:
        body["tools"] = [{"type": "function"} | _tool_definition(one, dialect) for one in request.tools]
        if dialect.supports("include"):
            body["include"] = ["reasoning.encrypted_content"]
    elif request.shape and dialect.supports("json_schema"):
        body["text"] = {"format": {"type": "json_schema"} | _schema_definition(request.shape, dialect)}
    elif request.shape and dialect.supports("json_object"):
        body["text"] = {"format": {"type": "json_object"}}
    return body


def _input_items(message: Message, dialect: Dialect) -> list[Json]:
    if isinstance(message, ToolResult):
        return [{"type": "function_call_output", "call_id": message.call_id, "output": message.text}]
    if not isinstance(message, AssistantMessage):
        return [{"role": dialect.role(message.role), "content": message.text}]
    return _answer_items(message, message.echo.get("responses", []) if dialect.echoes else [])


def _answer_items(answer: AssistantMessage, echoed: list[Json]) -> list[Json]:
    """Put the text and calls back among the reasoning items, in the order in which they came."""
    text, calls = answer.text, [_call_item(call) for call in answer.calls]
    items = []
    for item in echoed:
        if item["type"] == "reasoning":
            items.append(item)
        elif item["type"] == "function_call" and calls:
            items.append(item | calls.pop(0))
        elif item["type"] == "message" and text:
            items.append(item | {"content": [{"type": "output_text", "text": text, "annotations": []}]})
            text = ""
    while items and items[-1]["type"] == "reasoning":
        items.pop()  # one that leads to nothing is refused
    return items + ([{"role": "assistant", "content": text}] if text else []) + calls


def _call_item(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


class _ContentPart(BaseModel):
    text: _Text = ""
    refusal: _Text = ""


class _OutputItem(BaseModel):
    type: str
    content: list[_ContentPart] | None = None
    call_id: _Text = ""
    name: _Text = ""
    arguments: _Text = ""


class _IncompleteDetails(BaseModel):
    reason: _Text = ""


class _Response(BaseModel):
    output: list[_OutputItem]
    status: str | None = None
    incomplete_details: _IncompleteDetails | None = None


def parse_responses_reply(body: Json) -> ModelReply:
    """Parse a Responses body. Raises ApiError or pydantic's ValidationError."""
    response = _Response.model_validate(body)
    if response.status not in (None, "completed", "incomplete"):
        raise ApiError.inside_success({"error": f"The response is {response.status}."})
    messages = [item.content or [] for item in response.output if item.type == "message"]
    refusal = "".join(part.refusal for parts in messages for part in parts)
    calls = [item for item in response.output if item.type == "function_call"]
    answer = AssistantMessage(
        text=refusal or "\n\n".join("".join(part.text for part in parts) for parts in messages),
        calls=[ToolCall(id=call.call_id, name=call.name, arguments=call.arguments) for call in calls],
        echo={"responses": [_fields_to_echo(item) for item in body["output"]]},
    )
    counts = _token_counts(body, "input_tokens", "output_tokens")
    if refusal:
        return ModelReply(answer, "refused", *counts)
    if response.incomplete_details and response.incomplete_details.reason == "content_filter":
        return ModelReply(answer, "filtered", *counts)
    return ModelReply(answer, "cut off" if response.status == "incomplete" else "complete", *counts)


def _fields_to_echo(item: Json) -> Json:
    left_out = _NOT_ECHOED.get(item["type"], ())
    return {key: value for key, value in item.items() if value is not None and key not in left_out}
