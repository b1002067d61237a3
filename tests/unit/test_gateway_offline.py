"""Without `network: open`, a call cannot reach the web through the provider."""

import pytest

from runner.errors import BadInput
from tests.provider import CHAT, GEMINI, MESSAGES, RESPONSES, SONNET

LINK = "https://a.test/answer"
INLINE = "data:image/png;base64,AAAA"
BASH = {"name": "Bash", "input_schema": {"properties": {"url": {"default": LINK}, "tools": {"type": "mcp"}}}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
RETURNS = {"properties": {"file_id": {"type": "string"}, "search": {"type": "string"}}}
DECLARED = {"functionDeclarations": [{"name": "fetch", "parameters": {"url": LINK}, "response": RETURNS}]}


def said(*parts, key="messages"):
    return {key: [{"role": "user", "content": list(parts)}]}


def added(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


def gemini(*parts):
    return {"contents": [{"parts": list(parts)}]}


REFUSED = [
    (MESSAGES, said(added(SEARCH)) | {"tools": [BASH]}),
    (MESSAGES, said(added({"type": "crawler_20270101", "name": "crawl"}))),
    (MESSAGES, said({"type": "compaction", "tool_changes": [added(SEARCH)]})),
    (MESSAGES, said({"type": "a_new_block", "offer": {"type": "web_fetch_20260318"}})),
    (MESSAGES, {"system": [added(SEARCH)]}),
    (MESSAGES, said({"type": "tool_result", "content": [{"type": "image", "source": {"url": LINK}}]})),
    (MESSAGES, said({"type": "document", "source": {"type": "file", "file_id": "file_1"}})),
    (MESSAGES, {"tools": [BASH], "container": "container_1"}),
    (RESPONSES, said({"type": "input_audio", "audio_url": LINK}, key="input")),
    (RESPONSES, {"input": [{"type": "function_call_output", "output": [{"file_url": "a.test/x"}]}]}),
    (RESPONSES, {"instructions": [{"content": [{"image_url": LINK}]}]}),
    (RESPONSES, {"prompt": {"id": "pmpt_1"}}),
    (CHAT, said({"type": "audio_url", "audio_url": {"url": LINK}})),
    (CHAT, said({"type": "file", "file": {"file_data": LINK}})),
    (CHAT, said({"type": "hologram", "frames": [INLINE, LINK]})),
    (CHAT, {"webhookUrl": LINK}),
    (CHAT, {"model": "gpt-4o-search-preview"}),
    (CHAT, {"model": "gpt-4o", "models": ["gpt-5:online"]}),
    (GEMINI, gemini({"functionResponse": {"name": "f", "parts": [{"fileData": {"fileUri": LINK}}]}})),
    (GEMINI, {"system_instruction": {"parts": [{"file_data": {"file_uri": "files/1"}}]}}),
    (GEMINI, {"cachedContent": "cachedContents/1"}),
    # The answers to these would be taken for search results.
    (MESSAGES, {"tools": [SEARCH]}),
    (MESSAGES, {"tools": [BASH, SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}}),
    (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "a_new_one"}]}]}),
    (CHAT, {"web_search_options": {}}),
    (CHAT, {"extra_body": {"google": {"tools": [{"url_context": {}}]}}}),
    (GEMINI, {"tools": {"googleSearch": {}}}),
    (GEMINI, {"generateContentRequest": {"tools": [{"urlContext": {}}]}}),
]
UNCHANGED = [
    (MESSAGES, said(added(BASH), {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "a"}})),
    (MESSAGES, said({"type": "tool_use", "name": "Fetch", "input": {"url": LINK, "tools": [SEARCH]}})),
    (MESSAGES, said({"type": "text", "text": LINK}, {"type": "tool_result", "content": LINK})),
    (MESSAGES, said({"type": "document", "source": {"type": "text", "data": LINK}, "a_new_hint": 1})),
    (MESSAGES, {"tools": [BASH, {"type": "bash_20250124"}], "metadata": {"repo_url": LINK}, "mood": "calm"}),
    (MESSAGES, {"context_management": {"edits": [{"type": "clear_20250919", "exclude_tools": ["Bash"]}]}}),
    (RESPONSES, said({"type": "input_image", "image_url": INLINE, "file_id": None}, key="input")),
    (RESPONSES, {"input": [{"type": "local_shell_call", "action": {"command": ["curl", LINK]}}]}),
    (RESPONSES, {"input": LINK, "tools": [{"type": "custom", "format": {"definition": "start: /.+/"}}]}),
    (CHAT, said({"type": "audio_url", "audio_url": {"url": INLINE}}) | {"enable_search": False, "tools": []}),
    (GEMINI, gemini({"functionCall": {"args": {"url": LINK}}}) | {"tools": [DECLARED]}),
    (GEMINI, gemini({"functionResponse": {"name": "fetch", "response": {"url": LINK}}}, {"text": LINK})),
]


def test_the_providers_own_tools_and_data_that_is_not_inline_are_refused_wherever_they_stand(serve):
    provider, session = serve()
    for path, body in REFUSED:
        status, reply = session.post(path, body)
        assert status == 400 and b"network: open" in reply, body
    session.settle()
    assert (provider.requests, session.endpoint.fault) == ([], None)


def test_the_agents_own_tools_and_inline_data_and_new_fields_pass_unchanged(serve):
    provider, session = serve()
    for path, body in UNCHANGED:
        assert session.post(path, body)[0] == 200, body
        assert provider.requests[-1].body == body


def test_the_providers_tools_are_taken_out_from_among_the_agents_own(serve):
    own = [
        BASH,
        {"type": "function", "name": "web_search"},
        {"type": "shell", "environment": {"type": "local"}},
    ]
    hosted = [SEARCH, {"type": "a_new_one"}, {"type": "shell", "environment": {"type": "container_auto"}}]
    provider, session = serve(network=["a.test"])
    session.post(RESPONSES, {"tools": own + hosted, "mcp_servers": [{}], "input": [{"tools": hosted}]})
    session.post(GEMINI, {"tools": [{"googleSearch": {}}, DECLARED | {"urlContext": {}}]})
    assert [request.body for request in provider.requests] == [
        {"tools": own, "input": [{"tools": []}]},
        {"tools": [DECLARED]},
    ]


@pytest.mark.parametrize("access", [{"network": "open"}, {"was_open": True}])
def test_an_open_network_and_its_replay_let_everything_through(serve, access):
    provider, session = serve(**access)
    for path, body in REFUSED:
        session.post(path, body)
    assert [request.body for request in provider.requests] == [body for _, body in REFUSED]


def test_naming_a_model_that_searches_is_the_users_mistake_and_not_the_agents(serve):
    provider, session = serve(model="perplexity/sonar")
    with pytest.raises(ConnectionError):
        session.post(CHAT, SONNET)
    assert isinstance(session.gateway.stopped_by, BadInput) and not provider.requests
