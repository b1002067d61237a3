"""Services load from task.yaml and from Compose files with their meaning intact, or are refused by name."""

import random
import re
from contextlib import suppress

import pytest

from runner.errors import BadInput
from runner.secrets import expand_text
from runner.task.discovery import load_task
from runner.task.formats import native
from runner.task.formats.compose_variables import fill_variables
from runner.task.mounts import parse_tmpfs, parse_volume
from tests.support import write_files

HARBOR_PARTS = {
    "instruction.md": "Do it.\n",
    "environment/Dockerfile": "FROM airlock-base\n",
    "tests/test.sh": "#!/bin/bash\n",
}


@pytest.fixture
def own(tmp_path):
    def load(services, files=None):
        text = f"prompt: Do it.\nchecks: [{{file: a}}]\nservices:\n  {services}\n"
        return load_task(write_files(tmp_path / "own", {"task.yaml": text} | (files or {})))

    return load


@pytest.fixture
def harbor(tmp_path):
    def load(compose, files=None, toml=""):
        parts = HARBOR_PARTS | {"task.toml": toml, "environment/docker-compose.yaml": compose}
        return load_task(write_files(tmp_path / "harbor", parts | (files or {})))

    return load


def stored_copy(task, folder):
    native.save(task, folder / "stored")
    return native.load(folder / "stored", is_stored=True)


def test_a_command_is_split_into_words_and_a_health_check_is_left_for_the_shell(own):
    db = own("""db: {image: pg, command: 'pg -c "a b"', healthcheck: {command: a && b}}""").spec.services[
        "db"
    ]
    assert (db.command, db.healthcheck.command) == (["pg", "-c", "a b"], "a && b")


def test_the_limits_of_services_add_to_those_that_scheduling_counts(own):
    spec = own("{main: {tmpfs: [/a]}, a: {image: a, limits: {cpus: 0.5, memory: 512M}}, b: {image: b}}").spec
    assert (spec.total_limits.cpus, spec.total_limits.memory) == (2.5, 3584 << 20)


def test_a_variable_that_a_service_takes_from_the_host_is_a_secret(own, monkeypatch):
    monkeypatch.setenv("A", "first-secret")
    monkeypatch.setenv("B", "second-secret")
    task = own("db: {image: pg, env: {X: '${A}'}, command: ['--key=${B}']}")
    assert "secret" not in task.masker().text("first-secret second-secret")


@pytest.mark.parametrize("path", ["db/Dockerfile", "seed/a.sql", "one.conf"])
def test_each_file_of_a_service_is_in_the_digest(own, path):
    services = "db: {build: db, volumes: ['./seed:/seed', './one.conf:/etc/one.conf:ro']}"
    files = {"db/Dockerfile": "FROM a\n", "seed/a.sql": "", "one.conf": ""}
    assert own(services, files).digest != own(services, files | {path: "FROM b\n"}).digest


def test_a_stored_task_holds_its_services_files_and_keeps_its_digest(harbor, tmp_path):
    compose = """
services:
  main: {volumes: ["./empty:/empty"], extra_hosts: ["a.test:127.0.0.1"]}
  api: {build: {context: api, dockerfile: dev.docker}, volumes: ["./one.py:/one.py", ".:/all:ro"]}
"""
    (tmp_path / "harbor/environment/empty").mkdir(parents=True)
    task = harbor(compose, {"environment/api/dev.docker": "FROM api\n", "environment/one.py": "one"})
    stored = stored_copy(task, tmp_path)
    assert (stored.digest, stored.spec.services) == (task.digest, task.spec.services)
    assert stored.service_files["services/api/Dockerfile"].read() == b"FROM api\n"


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ("db: {image: a, privileged: true}", "task.yaml:4: unknown key 'privileged'.*weaken the host"),
        ("db: {image: a, environment: {}}", "Write it as 'env'"),
        ("db: {image: a, volumes: ['/etc:/etc']}", "'/etc' is a host path"),
        ("db: {image: a, volumes: ['./../up:/up']}", "is a host path"),
        ("db: {image: a, volumes: ['seed/a:/a']}", r"write \./seed/a"),
        ("db: {image: a, volumes: ['./gone:/a']}", r"task.yaml:4: .*\./gone, which is missing"),
        ("db: {image: a, volumes: ['a:/a', 'b:/a']}", "cannot mount /a"),
        ("db: {image: a, tmpfs: ['/a:bind']}", "'bind' is not an option"),
        ("main: {volumes: ['./grader:/answers']}", "cannot have 'grader'"),
        ("db: {build: .}", "cannot have '.'"),
        ("db: {build: /etc}", "cannot have '/etc'"),
        ("db: {build: db}", "has no Dockerfile"),
        ("db: {image: a, build: db}", "both image and build"),
        ("db: {env: {A: b}}", "task.yaml:4: the service 'db' has nothing to run"),
        ('db: {command: "a \'b"}', "never closed"),
        ("main: {image: a}", "takes no 'image'"),
        ("'a/b': {image: a}", "'a/b' cannot be a name"),
        ("{api: {image: a, depends_on: [bd]}, db: {image: a}}", "depends on 'bd', which is not a service"),
        ("{a: {image: a, depends_on: [b]}, b: {image: a, depends_on: [a]}}", "in a circle"),
        ("db: {image: a, artifacts: [/dump]}", "go to a verifier"),
        (
            "{main: {volumes: ['app:/a']}, db: {image: a, volumes: ['app:/app', './key:/app/key']}}",
            "/app/key would lie in a volume that is shared",
        ),
    ],
)
def test_a_bad_service_gets_one_message_with_its_cause(own, services, message):
    with pytest.raises(BadInput, match=message) as raised:
        own(services, {"grader/answer": "", "key": ""})
    assert "\n" not in str(raised.value)


def test_a_link_cannot_bring_a_folder_of_the_host_into_a_service(harbor, tmp_path):
    (tmp_path / "harbor/environment").mkdir(parents=True)
    (tmp_path / "harbor/environment/data").symlink_to(write_files(tmp_path / "private", {"key": ""}))
    with pytest.raises(BadInput, match="link to a host path"):
        harbor("services: {db: {image: a, volumes: ['./data:/data']}}")


def test_the_long_spellings_of_compose_give_the_same_service_as_the_short_ones(harbor):
    short = """
services:
  db:
    image: pg
    command: pg -c 'a b'
    environment: [A=1]
    depends_on: [cache]
    volumes: ["data:/data:ro", "./seed:/seed", /own]
    tmpfs: /run:size=1M
    shm_size: 1gb
    networks: [back]
  cache: {image: redis}
"""
    long = """
services:
  db:
    image: pg
    command: [pg, -c, a b]
    environment: {A: 1}
    depends_on: {cache: {condition: service_started, restart: true}}
    volumes:
      - {type: volume, source: data, target: /data, read_only: true}
      - {type: bind, source: seed, target: /seed}
      - {type: volume, target: /own}
      - {type: tmpfs, target: /run, tmpfs: {size: 1M}}
    shm_size: 1073741824
    networks: {back: }
  cache: {image: redis}
"""
    files = {"environment/seed/a": ""}
    db = harbor(short, files).spec.services["db"]
    assert db == harbor(long, files).spec.services["db"]
    assert (db.limits.shm, db.depends_on, len(db.mounts)) == (1 << 30, {"cache": "service_started"}, 4)


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("{test: [CMD, a, b], interval: 2s}", {"command": ["a", "b"], "interval": 2, "retries": 3}),
        ("{test: [CMD-SHELL, a || b], retries: 5}", {"command": "a || b", "interval": 30, "retries": 5}),
        ("{test: a, start_period: 0s}", {"command": "a", "start_period": None}),
        ("{test: [NONE]}", {"disable": True}),
        ("{start_period: 1m30s}", {"command": None, "start_period": 90}),
    ],
)
def test_a_health_check_of_compose_keeps_its_meaning(harbor, check, expected):
    loaded = harbor(f"services: {{db: {{image: a, healthcheck: {check}}}}}").spec.services["db"].healthcheck
    assert {key: getattr(loaded, key) for key in expected} == expected


def test_a_service_answers_to_every_name_that_compose_gives_it(harbor):
    db = "{image: a, container_name: pg, networks: {default: {aliases: [store]}}}"
    services = harbor(f"services: {{main: {{links: ['db:old']}}, db: {db}}}").spec.services
    assert services["db"].aliases == ["pg", "store", "old"]


def test_an_internal_network_keeps_its_members_from_the_outside(harbor):
    services = "{main: {networks: [back]}, db: {image: a, networks: [back]}, web: {image: a}}"
    spec = harbor(f"services: {services}\nnetworks: {{back: {{internal: true}}}}").spec
    assert (spec.network, spec.services["db"].offline, spec.services["web"].offline) == ("none", True, False)


def test_the_settings_of_main_become_the_tasks_own(harbor):
    spec = harbor("services: {main: {shm_size: 1g, healthcheck: {test: [CMD, test, a b]}}}").spec
    assert (spec.limits.shm, spec.healthcheck.command, spec.services) == (1 << 30, "test 'a b'", {})


def test_a_service_of_a_profile_is_not_started(harbor):
    assert not harbor("services: {debug: {image: a, privileged: true, profiles: [debug]}}").spec.services


def test_a_service_may_use_the_image_that_another_builds(harbor):
    compose = "services: {a: {build: app, image: app}, b: {image: app}, c: {image: '${MAIN_IMAGE_NAME}'}}"
    files = harbor(compose, {"environment/app/Dockerfile": "FROM app\n"}).service_files
    assert files["services/b/Dockerfile"].read() == b"FROM app\n"
    assert files["services/c/Dockerfile"].read() == b"FROM airlock-base\n"


def test_variables_come_from_task_toml_then_from_files_and_last_from_the_host(harbor):
    compose = """
services:
  db:
    image: pg:${TAG:-16}
    env_file: db.env
    environment: [A=$A, B, "C=${C-${B}}", "D=$$HOME", "E=${E:?set it}"]
"""
    files = {"environment/.env": "A=file\nB=file\n", "environment/db.env": "\ufeffF='f f'\r\n"}
    db = harbor(compose, files, "[environment.env]\nA = 'toml'").spec.services["db"]
    assert db.image == "pg:16"
    assert db.env == {"A": "toml", "B": "file", "C": "${C:-file}", "D": "$HOME", "E": "${E}", "F": "f f"}


def test_a_value_of_an_env_file_uses_earlier_ones_unless_it_is_in_single_quotes(harbor):
    files = {"environment/db.env": "A=1\nB=${A}2\nC='${A}3'\n"}
    env = harbor("services: {db: {image: a, env_file: db.env}}", files).spec.services["db"].env
    assert [expand_text(value) for value in env.values()] == ["1", "12", "${A}3"]


def test_a_variable_in_a_command_is_empty_if_the_host_lacks_it(harbor):
    db = harbor("services: {db: {image: a, command: [run, a$NOT_EXPORTED]}}").spec.services["db"]
    assert db.with_texts(expand_text).command == ["run", "a"]


def test_text_that_is_escaped_for_compose_reaches_the_service_as_it_was():
    generator = random.Random(1)
    for _ in range(500):
        text = "".join(generator.choices(["$", "{", "}", "A", ":-", " "], k=8))
        data = {"services": {"db": {"command": text.replace("$", "$$")}}}
        assert expand_text(fill_variables(data, {"A": "filled"})["services"]["db"]["command"]) == text


def test_no_entry_of_volumes_or_tmpfs_crashes_its_parser_or_leaves_the_task():
    generator = random.Random(1)
    pieces = ["/", ".", "..", "./", ":", "a", "ro", ",", "~", "$", "size=", "1M"]
    parsed = []
    for _ in range(5000):
        entry = "".join(generator.choices(pieces, k=generator.randint(0, 6)))
        for parse in (parse_volume, parse_tmpfs):
            with suppress(ValueError):
                parsed.append(parse(entry))
    assert {mount.kind for mount in parsed} == {"volume", "copy", "tmpfs"}
    assert not [mount for mount in parsed if re.search(r"^[/~]|(^|/)\.\.(/|$)", mount.source)]


@pytest.mark.parametrize(
    ("rest", "name"),
    [
        ("privileged: true}}", "'privileged'"),
        ("cap_add: [SYS_ADMIN]}}", "'cap_add'"),
        ("devices: [/dev/kvm]}}", "'devices'"),
        ("pid: host}}", "'pid'"),
        ("security_opt: [seccomp=unconfined]}}", "'security_opt'"),
        ("network_mode: host}}", "network_mode: host"),
        ("extra_hosts: ['host:host-gateway']}}", "host-gateway"),
        ("volumes: ['/srv/data:/data']}}", r"host paths in volumes \(/srv/data\)"),
        ("volumes: [{type: bind, source: ../tests, target: /t}]}}", "host paths"),
        ("volumes: ['${HOME}/a:/a']}}", "host paths"),
        ("env_file: ../task.toml}}", "host paths in env_file"),
        ("networks: {a: {ipv4_address: 10.0.0.2}}}}", "'ipv4_address'"),
        ("}}\nvolumes: {a: {driver_opts: {device: /srv, o: bind}}}", "'driver_opts'"),
        ("}}\nvolumes: {a: {external: true}}", "'external'"),
        ("}}\nnetworks: {a: {driver: macvlan}}", "network driver macvlan"),
        ("}}\ninclude: [other.yaml]", "'include'"),
    ],
)
def test_what_would_weaken_the_host_is_refused_by_name(harbor, rest, name):
    with pytest.raises(BadInput, match=f"docker-compose.yaml.*does not support .*{name}"):
        harbor(f"services: {{db: {{image: a, {rest}")


def test_a_mistake_in_a_compose_file_is_reported_at_its_line(harbor):
    with pytest.raises(BadInput, match=r"docker-compose.yaml:3: the service 'api' depends on 'db'"):
        harbor("services:\n  main: {}\n  api: {image: a, depends_on: [db]}")


@pytest.mark.parametrize("name", ["docker-compose.yml", "compose.yaml"])
def test_a_compose_file_of_another_name_is_only_data_for_the_agent(tmp_path, name):
    data = {f"environment/{name}": "services: {web: {privileged: true}}", "task.toml": ""}
    task = load_task(write_files(tmp_path, HARBOR_PARTS | data))
    assert (task.spec.services, sorted(task.context)) == ({}, ["Dockerfile", name])
