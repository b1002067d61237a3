import json

import pytest

from switchboard import config

OLD = b'{ "host":"mq", "port":9,\r\n "timeout":1.001, "retries":0, "server":{"tls":true} }'
NEW = {
    "version": 2,
    "server": {"host": "mq", "port": 9},
    "delivery": {"timeout_ms": 1001, "retries": 0},
    "plugins": {"server": {"tls": True}},
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "site.json").write_bytes(OLD)
    return tmp_path / "site.json"


def files_beside(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


@pytest.mark.parametrize("content", [OLD, json.dumps(NEW).encode()], ids=["v1", "v2"])
def test_loads_without_writing(path, content):
    path.write_bytes(content)
    assert config.load(str(path)) == config.Settings("mq", 9, pytest.approx(1.001), 0)
    assert files_beside(path) == {"site.json": content}


def test_missing_sections_get_defaults(path):
    path.write_text('{"version": 2, "delivery": {"retries": 8}}')
    assert config.load(path) == config.Settings("127.0.0.1", 7400, 30, 8)


def test_migrates_and_keeps_the_original(path):
    config.migrate(str(path))
    assert json.loads(path.read_bytes()) == NEW
    assert files_beside(path)["site.json.v1"] == OLD


def test_defaults_are_not_written_down(path):
    path.write_text('{"version": 1, "port": 5}')
    config.migrate(path)
    filled = {key: value for key, value in json.loads(path.read_bytes()).items() if value}
    assert filled == {"version": 2, "server": {"port": 5}}


def test_migrating_twice_is_harmless(path):
    config.migrate(path)
    once = files_beside(path)
    config.migrate(path)
    assert files_beside(path) == once


def test_rolls_back(path):
    config.migrate(path)
    config.rollback(str(path))
    assert path.read_bytes() == OLD


def test_rollback_needs_a_backup(path):
    with pytest.raises(FileNotFoundError):
        config.rollback(path)
    assert files_beside(path) == {"site.json": OLD}


@pytest.mark.parametrize("function", ["load", "migrate"])
@pytest.mark.parametrize("content", [b'{"port": ', b'{"version": 3}'], ids=["broken", "v3"])
def test_refuses_what_it_cannot_read(path, function, content):
    path.write_bytes(content)
    with pytest.raises(ValueError):
        getattr(config, function)(path)
    assert files_beside(path) == {"site.json": content}
