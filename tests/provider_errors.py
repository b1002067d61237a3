"""Builds calls and errors in each of the four protocols, shaped as the providers' SDKs define them."""

import json
from dataclasses import dataclass

from tests.provider import CHAT, MESSAGES, RESPONSES, Canned, working

# For each status: Anthropic's type, OpenAI's code and Google's status.
_ERROR_CODES = {
    400: ("invalid_request_error", "invalid_prompt", "INVALID_ARGUMENT"),
    401: ("authentication_error", "invalid_api_key", "UNAUTHENTICATED"),
    402: ("billing_error", "billing_not_active", "FAILED_PRECONDITION"),
    403: ("permission_error", "permission_denied", "PERMISSION_DENIED"),
    404: ("not_found_error", "model_not_found", "NOT_FOUND"),
    408: ("timeout_error", "timeout", "DEADLINE_EXCEEDED"),
    429: ("rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED"),
    500: ("api_error", "server_error", "INTERNAL"),
}
# How many events of a working stream come before its output.
_EVENTS_BEFORE_OUTPUT = {"messages": 2, "responses": 2, "chat": 1, "gemini": 0}


@dataclass(frozen=True)
class MockProtocol:
    """Builds the requests and the failing replies of one protocol."""

    name: str
    # The default model, which has a price.
    model: str

    def call(self, model=None, stream=False):
        """Returns the path and the body of a call."""
        model = model or self.model
        if self.name == "gemini":
            method = "streamGenerateContent?alt=sse" if stream else "generateContent"
            return f"/v1beta/models/{model}:{method}", {"contents": [{"parts": [{"text": "Work."}]}]}
        path = {"messages": MESSAGES, "responses": RESPONSES, "chat": CHAT}[self.name]
        history_key = "input" if self.name == "responses" else "messages"
        return path, {"model": model, "stream": stream, history_key: [{"role": "user", "content": "Work."}]}

    def error_body(self, status, message):
        anthropic, openai, google = _ERROR_CODES[status]
        if self.name == "messages":
            return {"type": "error", "error": {"type": anthropic, "message": message}, "request_id": "req_1"}
        if self.name == "gemini":
            return {"error": {"code": status, "message": message, "status": google}}
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": openai}}

    def error(self, status, message, headers=None):
        return Canned(self.error_body(status, message), status, headers or {})

    def error_event(self, status, message):
        """Returns the bytes of an error that comes inside a stream."""
        body = self.error_body(status, message)
        if self.name == "responses":
            error = {"code": body["error"]["code"], "message": message}
            response = {"id": "resp_1", "status": "failed", "error": error, "output": [], "usage": None}
            body = {"type": "response.failed", "sequence_number": 2, "response": response}
        name = f"event: {body['type']}\n" if "type" in body else ""
        return f"{name}data: {json.dumps(body)}\n\n".encode()

    def stream(self, *tail, after_output=False):
        """Returns a reply that starts as a working stream does, and then has the pieces in `tail`."""

        def reply(request):
            events = [event + b"\n\n" for event in b"".join(working(request).body).split(b"\n\n")]
            if self.name == "gemini":
                events = [b'data: {"candidates": [{"content": {"parts": [{"text": "O"}]}}]}\n\n']
            if self.name == "chat":
                events.insert(0, b'data: {"choices": [{"delta": {"role": "assistant", "content": ""}}]}\n\n')
            count = _EVENTS_BEFORE_OUTPUT[self.name]
            if after_output:
                count += 1
            return Canned([*events[:count], *tail], kind="text/event-stream")

        return reply


PROTOCOLS = [
    MockProtocol("messages", "claude-sonnet-4-5"),
    MockProtocol("responses", "gpt-5"),
    MockProtocol("chat", "gpt-4o"),
    MockProtocol("gemini", "gemini-2.5-pro"),
]
