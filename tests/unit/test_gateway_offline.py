"""Tests that, without `network: open`, a call cannot reach the web through the provider."""

import pytest

from runner.errors import BadInput
from tests.provider import CHAT, GEMINI, MESSAGES, RESPONSES, SONNET

LINK = "https://a.test/answer"
INLINE = "data:image/png;base64,AAAA"
BASH = {"name": "Bash", "input_schema": {"properties": {"url": {"default": LINK}, "tools": {"type": "mcp"}}}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
RETURNS = {"properties": {"file_id": {"type": "string"}, "search": {"type": "string"}}}
DECLARED = {"functionDeclarations": [{"name": "fetch", "parameters": {"url": LINK}, "response": RETURNS}]}


def user_message(*parts, key="messages"):
    return {key: [{"role": "user", "content": list(parts)}]}


def tool_addition(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


def gemini_message(*parts):
    return {"contents": [{"parts": list(parts)}]}


REFUSED = [
    (MESSAGES, user_message(tool_addition(SEARCH)) | {"tools": [BASH]}),
    (MESSAGES, user_message(tool_addition({"type": "crawler_20270101", "name": "crawl"}))),
    (MESSAGES, user_message({"type": "compaction", "tool_changes": [tool_addition(SEARCH)]})),
    (MESSAGES, user_message({"type": "a_new_block", "offer": {"type": "web_fetch_20260318"}})),
    (MESSAGES, {"system": [tool_addition(SEARCH)]}),
    (
        MESSAGES,
        user_message({"type": "tool_result", "content": [{"type": "image", "source": {"url": LINK}}]}),
    ),
    (MESSAGES, user_message({"type": "document", "source": {"type": "file", "file_id": "file_1"}})),
    (MESSAGES, {"tools": [BASH], "container": "container_1"}),
    (RESPONSES, user_message({"type": "input_audio", "audio_url": LINK}, key="input")),
    (RESPONSES, {"input": [{"type": "function_call_output", "output": [{"file_url": "a.test/x"}]}]}),
    (RESPONSES, {"instructions": [{"content": [{"image_url": LINK}]}]}),
    (RESPONSES, {"prompt": {"id": "pmpt_1"}}),
    (CHAT, user_message({"type": "audio_url", "audio_url": {"url": LINK}})),
    (CHAT, user_message({"type": "file", "file": {"file_data": LINK}})),
    (CHAT, user_message({"type": "hologram", "frames": [INLINE, LINK]})),
    (CHAT, {"webhookUrl": LINK}),
    (CHAT, {"model": "gpt-4o-search-preview"}),
    (CHAT, {"model": "gpt-4o", "models": ["gpt-5:online"]}),
    (GEMINI, gemini_message({"functionResponse": {"name": "f", "parts": [{"fileData": {"fileUri": LINK}}]}})),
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
    (
        MESSAGES,
        user_message(
            tool_addition(BASH), {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "a"}}
        ),
    ),
    (
        MESSAGES,
        user_message({"type": "tool_use", "name": "Fetch", "input": {"url": LINK, "tools": [SEARCH]}}),
    ),
    (MESSAGES, user_message({"type": "text", "text": LINK}, {"type": "tool_result", "content": LINK})),
    (MESSAGES, user_message({"type": "document", "source": {"type": "text", "data": LINK}, "a_new_hint": 1})),
    (MESSAGES, {"tools": [BASH, {"type": "bash_20250124"}], "metadata": {"repo_url": LINK}, "mood": "calm"}),
    (MESSAGES, {"context_management": {"edits": [{"type": "clear_20250919", "exclude_tools": ["Bash"]}]}}),
    (RESPONSES, user_message({"type": "input_image", "image_url": INLINE, "file_id": None}, key="input")),
    (RESPONSES, {"input": [{"type": "local_shell_call", "action": {"command": ["curl", LINK]}}]}),
    (RESPONSES, {"input": LINK, "tools": [{"type": "custom", "format": {"definition": "start: /.+/"}}]}),
    (
        CHAT,
        user_message({"type": "audio_url", "audio_url": {"url": INLINE}})
        | {"enable_search": False, "tools": []},
    ),
    (GEMINI, gemini_message({"functionCall": {"args": {"url": LINK}}}) | {"tools": [DECLARED]}),
    (
        GEMINI,
        gemini_message({"functionResponse": {"name": "fetch", "response": {"url": LINK}}}, {"text": LINK}),
    ),
]


@pytest.mark.parametrize(("path", "body"), REFUSED)
def test_a_hosted_tool_or_linked_data_is_refused_wherever_it_stands(serve, path, body):
    provider, session = serve()
    status, reply = session.post(path, body)
    assert status == 400 and b"network: open" in reply
    session.settle()
    assert (provider.requests, session.endpoint.fault) == ([], None)


@pytest.mark.parametrize(("path", "body"), UNCHANGED)
def test_the_agents_own_tools_and_inline_data_and_new_fields_pass_unchanged(serve, path, body):
    provider, session = serve()
    assert session.post(path, body)[0] == 200
    assert [request.body for request in provider.requests] == [body]


def test_hosted_tools_are_removed_from_among_the_agents_own(serve):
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


def test_a_message_is_searched_again_if_it_changes_or_offers_tools(serve):
    provider, session = serve()
    offer = {"role": "user", "tools": [BASH, SEARCH]}
    for _ in range(2):
        assert session.post(MESSAGES, {"messages": [offer], "tools": [SEARCH]})[0] == 200
    assert "web_search" not in str(provider.requests)
    for link, status in ((INLINE, 200), (LINK, 400), (LINK, 400)):
        assert session.post(MESSAGES, user_message({"source": {"url": link}}))[0] == status
