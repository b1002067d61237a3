"""Tests the scripted model, and the recording and replaying of calls."""

import http.client
import json
import random
import shutil
import uuid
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
from tests.provider import CHAT, MESSAGES, RESPONSES, local_session

BASH = {"type": "function", "function": {"name": "bash"}}


@contextmanager
def answered_by(model, **access):
    """Yields a session whose calls go to a replay, or to a script that is given as a dict."""
    if isinstance(model, dict):
        model = ScriptedModel(Script.model_validate(model))
    access = Access(
        providers=list(PROVIDERS), local_model=model, is_replay=isinstance(model, Replay), **access
    )
    with Gateway() as gateway, local_session(gateway, access) as session:
        yield session
        session.settle()


def converse(session, prompt, output="ok", tools=(BASH,), headers=None):
    """Acts as a small agent. Returns the commands that it got, and then the last text or the HTTP status."""
    messages = [{"role": "user", "content": prompt}]
    heard = []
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
    """Returns what `converse` returns for `steps(name)`."""
    return [f"{name} 1", f"{name} 2", name]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "history_key", "tool", "model_turn"),
    [
        (MESSAGES, "messages", {"name": "Bash"}, {"role": "assistant"}),
        (RESPONSES, "input", {"type": "function", "name": "exec_command"}, {"type": "function_call"}),
        (CHAT, "messages", BASH, {"role": "assistant"}),
        (
            "/v1beta/models/m:generateContent",
            "contents",
            {"functionDeclarations": [{"name": "run_shell_command"}]},
            {"role": "model"},
        ),
    ],
)
def test_a_script_plays_in_each_protocol_with_exact_tokens(path, history_key, tool, model_turn, stream):
    if stream:
        path = path.replace("generateContent", "streamGenerateContent?alt=sse")
    usage = {"input": 1000, "cache_read": 600, "output": 7}
    settings = {"tools": [tool], "stream": stream}
    prompt = {"role": "user", "content": "Work."}
    with answered_by({"usage": usage, "steps": [{"run": "the-command"}, {"say": "the-end"}]}) as session:
        _, first = session.post(path, settings | {history_key: [prompt]})
        _, second = session.post(path, settings | {history_key: [prompt, model_turn, {"role": "user"}]})
    assert b"the-command" in first and b"the-end" not in first and b"the-end" in second
    assert (b"data: " in first) == stream
    total = session.endpoint.usage
    assert (total.input_tokens, total.cache_read_tokens, total.output_tokens) == (2000, 1200, 14)
    assert (total.calls, total.cost_usd, session.traffic.scripted) == (2, None, True)


def test_conversations_are_played_in_order_until_none_is_left():
    conversations = [
        {"steps": steps("first")},
        {"steps": [{"say": "second"}]},
        {"when": "review", "steps": steps("review")},
        {"provider": "gemini", "steps": steps("gemini")},
    ]
    with answered_by({"conversations": conversations}) as session:
        assert converse(session, "go") == played("first")
        assert converse(session, "go", tools=()) == ["second"]
        assert converse(session, "go") == [400]
    assert session.endpoint.fault is None


def test_a_conversation_that_names_the_prompt_comes_first_and_may_repeat():
    conversations = [{"steps": steps("any")}, {"when": "review", "repeat": True, "steps": steps("review")}]
    with answered_by({"conversations": conversations}) as session:
        assert [converse(session, "please review") for _ in range(2)] == [played("review")] * 2


def test_a_call_without_tools_does_not_use_up_a_conversation_that_needs_them():
    with answered_by({"conversations": [{"steps": steps("first")}]}) as session:
        assert "not played" in converse(session, "a title", tools=())[0]
        assert converse(session, "go") == played("first")


def test_a_known_agents_side_call_does_not_use_up_any_conversation():
    with answered_by({"conversations": [{"steps": [{"say": "first"}]}]}) as session:
        assert "not played" in converse(session, "go", tools=(), headers={"user-agent": "claude-cli/2"})[0]
        assert converse(session, "go") == ["first"]


def test_parallel_conversations_with_one_prompt_never_mix():
    script = {"conversations": [{"steps": steps(name)} for name in "abcdef"]}
    with answered_by(script) as session, ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(converse, [session] * 6, ["same"] * 6)) == [played(name) for name in "abcdef"]


FAULTY_STEPS = [{"fault": 429, "times": 2, "retry_after": 0}, {"run": "ls"}, {"fault": 500, "retry_after": 0}]


def test_scripted_faults_are_retried():
    with answered_by({"steps": [*FAULTY_STEPS, {"say": "end"}]}) as session:
        assert converse(session, "go") == ["ls", "end"]
    assert (session.traffic.retries, session.endpoint.fault) == (3, None)


def test_a_fault_that_is_the_last_step_never_clears():
    with answered_by({"steps": FAULTY_STEPS}) as session:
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
    chance = random.Random(3)
    recorder = Recorder(tmp_path, Masker({"PW": "hunter2"}))
    sent = [[]]
    for number in range(1, 200):
        # Each call continues one of the last three. Now and then it first drops most of that history.
        history = chance.choice(sent[-3:])
        if chance.random() < 1 / 30:
            history = history[:2]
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
    """Records two similar conversations (calls 1 to 6), a side call (7), and three more conversations."""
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
        for name in ("a", "b"):
            assert converse(session, "loop at 11:30:02", "took 2.5s") == played(name)
        assert (replay.drift, replay.gap) == (None, (7, "the agent never made this recorded call"))
        converse(session, "a title", tools=())
        assert replay.gap is None


def test_a_replay_names_the_call_at_which_it_diverged(recording):
    replay = Replay(recording)
    with answered_by(replay) as session:
        assert converse(session, "loop at 11:30:02", "failed 0.1s") == played("a")
        assert converse(session, "go", tools=[{"type": "function", "function": {"name": "new"}}]) == [400]
    assert replay.drift == (2, "the agent sent 'failed' where the recording has 'took'")
    assert replay.gap.call == 4


def test_a_replay_stops_before_the_call_that_was_asked_for(recording):
    halts = []
    with answered_by(Replay(recording, stop_at=3), halt=halts.append) as session:
        with pytest.raises(http.client.RemoteDisconnected):
            converse(session, "loop")
        assert (halts, session.endpoint.usage.calls) == (["replay"], 2)


@pytest.mark.parametrize("name", ["calls.jsonl", "pieces.jsonl", "2.gz"])
def test_a_damaged_recording_is_refused(recording, tmp_path, name):
    shutil.copytree(recording, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes((recording / name).read_bytes()[:-20])
    with pytest.raises(BadInput, match="the recording is damaged"):
        Replay(tmp_path)


def test_ids_that_an_agent_makes_up_are_no_drift(tmp_path):
    chance = random.Random(18)

    def made_up():
        return " ".join(f"msg_{uuid.UUID(int=chance.getrandbits(128))}" for _ in range(200))

    with answered_by({"steps": steps("a")}, recording=tmp_path) as session:
        converse(session, made_up(), made_up())
    replay = Replay(tmp_path)
    with answered_by(replay) as session:
        assert converse(session, made_up(), made_up()) == played("a")
    assert replay.drift is None
