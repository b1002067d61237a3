"""The scripted model, and recordings of it played back."""

import http.client
import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from runner.errors import BadInput
from runner.gateway.calls import Call
from runner.gateway.gateway import Access, Gateway
from runner.gateway.providers import PROVIDERS
from runner.gateway.recording import Exchange, Recorder, read_recording
from runner.gateway.replay import Replay
from runner.gateway.script import Script, load_script
from runner.gateway.scripted import ScriptedModel
from runner.masking import Masker
from tests.provider import local_session

CHAT = "/v1/chat/completions"
BASH = {"type": "function", "function": {"name": "bash"}}


@contextmanager
def answered_by(model, **access):
    if isinstance(model, dict):
        model = ScriptedModel(Script.model_validate(model))
    access = Access(providers=list(PROVIDERS), stand_in=model, is_replay=isinstance(model, Replay), **access)
    with Gateway() as gateway, local_session(gateway, access) as session:
        yield session
        session.settle()


def converse(session, prompt, output="ok", tools=(BASH,), headers=None):
    """A small agent. Returns the commands that it was given, and then the last words or the HTTP status."""
    messages, heard = [{"role": "user", "content": prompt}], []
    while True:
        status, body = session.post(CHAT, {"messages": messages, "tools": list(tools)}, headers)
        if status != 200:
            return [*heard, status]
        message = json.loads(body)["choices"][0]["message"]
        if "tool_calls" not in message:
            return [*heard, message["content"]]
        heard.append(json.loads(message["tool_calls"][0]["function"]["arguments"])["command"])
        messages += [message, {"role": "tool", "content": output}]


def steps(name):
    return [{"run": f"{name} 1"}, {"run": f"{name} 2"}, {"say": name}]


def played(name):
    return [f"{name} 1", f"{name} 2", name]


@pytest.mark.parametrize("stream", [False, True])
def test_a_script_plays_in_each_protocol_with_exact_tokens(stream):
    usage = {"input": 1000, "cache_read": 600, "output": 7}
    gemini = f"/v1beta/models/m:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"
    cases = [
        ("/v1/messages", "messages", {"name": "Bash"}, {"role": "assistant"}),
        ("/v1/responses", "input", {"type": "function", "name": "exec_command"}, {"type": "function_call"}),
        (CHAT, "messages", BASH, {"role": "assistant"}),
        (gemini, "contents", {"functionDeclarations": [{"name": "run_shell_command"}]}, {"role": "model"}),
    ]
    with answered_by({"usage": usage, "steps": [{"run": "the-command"}, {"say": "the-end"}]}) as session:
        for path, key, tool, turn in cases:
            body = {"tools": [tool], "stream": stream, key: [{"role": "user", "content": path}]}
            first = session.post(path, body)[1]
            second = session.post(path, body | {key: [*body[key], turn, {"role": "user"}]})[1]
            assert b"the-command" in first and b"the-end" not in first and b"the-end" in second
            assert (b"data: " in first) == stream
        total = session.endpoint.usage
        assert (total.calls, total.input_tokens, total.cache_read_tokens, total.output_tokens) == (
            8,
            8000,
            4800,
            56,
        )
        assert total.cost_usd is None and session.traffic.scripted


def test_conversations_are_chosen_in_order_or_by_their_prompt_and_asides_take_none():
    conversations = [
        {"steps": steps("first")},
        {"steps": [{"say": "second"}]},
        {"when": "review", "repeat": True, "steps": steps("review")},
        {"provider": "gemini", "steps": steps("gemini")},
    ]
    with answered_by({"conversations": conversations}) as session:
        assert "not played" in converse(session, "a title", tools=())[0]
        assert converse(session, "go") == played("first")
        assert "not played" in converse(session, "go", tools=(), headers={"user-agent": "claude-cli/2"})[0]
        assert [converse(session, "please review") for _ in range(2)] == [played("review")] * 2
        assert [converse(session, "go", tools=()) for _ in range(2)] == [["second"], [400]]
        assert session.endpoint.fault is None


def test_parallel_conversations_with_one_prompt_never_mix():
    script = {"conversations": [{"steps": steps(name)} for name in "abcdef"]}
    with answered_by(script) as session, ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(converse, [session] * 6, ["same"] * 6)) == [played(name) for name in "abcdef"]


def test_scripted_faults_are_retried_and_a_last_one_stays():
    passing = [{"fault": 429, "times": 2, "retry_after": 0}, {"run": "ls"}, {"fault": 500, "retry_after": 0}]
    with answered_by(
        {"conversations": [{"steps": [*passing, {"say": "end"}]}, {"steps": passing}]}
    ) as session:
        assert (converse(session, "go"), session.traffic.retries) == (["ls", "end"], 3)
        assert converse(session, "go") == ["ls", 500]
        assert session.endpoint.fault.category == "provider"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the script is empty"),
        ("steps:\n- rnu: ls", r"s.yaml:2: unknown key 'rnu'. Did you mean 'run'"),
        ("steps:\n- {run: ls, fault: 429}", "its own step"),
        ("steps:\n- {say: a, times: 2}", "goes with `fault`"),
        ("steps:\n- {tool: Write, arguments: nonsense}", "arguments: Invalid JSON"),
        ("steps:\n- {tool: Write, arguments: {a: 1}}", "should be JSON in quotes"),
        ("usage: {cache_read: 500}\nsteps: [{say: a}]", "at least their sum"),
    ],
)
def test_a_bad_script_is_explained(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_script(f"scripted:{tmp_path}/s.yaml")


def test_a_recording_gives_back_each_request_and_stores_each_message_once(tmp_path):
    chance, recorder, sent = random.Random(3), Recorder(tmp_path, Masker({"PW": "hunter2"})), [[]]
    for number in range(1, 200):
        history = chance.choice(sent[-3:])[: chance.choice([None] * 30 + [2])]
        sent.append([*history, {"content": f"message-{number}- hunter2"}])
        call = Call("chat", CHAT, {"tools": ["the-tools"], "messages": sent[-1]})
        recorder.add(Exchange(call=number, ts=0, protocol="chat", path=CHAT), call)
    masked = json.loads(json.dumps(sent[1:]).replace("hunter2", "[masked]{PW}"))
    assert [call.body for _, call in read_recording(tmp_path)] == [
        {"tools": ["the-tools"], "messages": history} for history in masked
    ]
    pieces = (tmp_path / "pieces.jsonl").read_text()
    assert pieces.count("the-tools") == pieces.count("message-7-") == 1
    assert all(len(exchange.add) == 1 for exchange, _ in read_recording(tmp_path))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Calls 1 to 6 are two like conversations, 7 is an aside, and three more conversations follow."""
    folder = tmp_path_factory.mktemp("recording")
    with answered_by(
        {"conversations": [{"steps": steps(name)} for name in "abcde"]}, recording=folder
    ) as session:
        for second in (1, 2):
            converse(session, f"loop at 10:00:0{second}", "took 0.1s")
        converse(session, "a title", tools=())
        for number in (1, 2, 3):
            converse(session, f"part {number} at 10:00:03")
    return folder


def test_a_replay_follows_conversations_whatever_their_order_and_dates(recording):
    replay = Replay(recording)
    with answered_by(replay) as session, ThreadPoolExecutor(3) as pool:
        prompts = [f"part {number} at 11:30:00" for number in (3, 2, 1)]
        assert list(pool.map(converse, [session] * 3, prompts)) == [played(name) for name in "edc"]
        assert [converse(session, "loop at 11:30:02", "took 2.5s") for _ in "ab"] == [
            played("a"),
            played("b"),
        ]
        assert (replay.drift, replay.gap) == (None, (7, "the agent never made this recorded call"))
        converse(session, "a title", tools=())
        assert replay.gap is None


def test_a_replay_names_the_call_at_which_it_diverged(recording):
    replay = Replay(recording)
    with answered_by(replay) as session:
        assert converse(session, "loop at 11:30:02", "failed 0.1s") == played("a")
        assert converse(session, "go", tools=[{"type": "function", "function": {"name": "new"}}]) == [400]
    assert replay.drift == (2, "the agent sent 'failed' where the recording has 'took'")
    assert replay.gap[0] == 4


def test_a_replay_stops_before_the_call_that_was_asked_for(recording):
    halts = []
    with answered_by(Replay(recording, stop_at=3), halt=halts.append) as session:
        with pytest.raises(http.client.RemoteDisconnected):
            converse(session, "loop")
        assert (halts, session.endpoint.usage.calls) == (["replay"], 2)


@pytest.mark.parametrize("name", ["calls.jsonl", "pieces.jsonl", "2.gz"])
def test_a_damaged_recording_is_refused(recording, tmp_path, name):
    for path in recording.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes()[: -20 if path.name == name else None])
    with pytest.raises(BadInput, match="the recording is damaged"):
        Replay(tmp_path)
