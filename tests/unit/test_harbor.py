"""Harbor's tasks load with their meaning intact, or are refused by the name of what they need."""

import pytest

from runner.errors import BadInput
from runner.task.discovery import load_task
from runner.task.formats.harbor import OPEN_NOTICE
from tests.support import ROOT, write_files

FIXTURES = ROOT / "tests/fixtures/harbor"
PARTS = {
    "instruction.md": "Do it.\n",
    "environment/Dockerfile": "FROM airlock-base\n",
    "tests/test.sh": "#!/bin/bash\n",
}


@pytest.fixture
def load(tmp_path):
    def load(toml="", compose=None, files=None):
        extra = {"environment/docker-compose.yaml": compose} if compose else {}
        return load_task(write_files(tmp_path, PARTS | {"task.toml": toml} | extra | (files or {})))

    return load


def test_an_empty_task_toml_gets_harbors_defaults_and_says_that_its_network_is_open(load):
    task = load()
    spec = task.spec
    assert (spec.grading, spec.network, spec.grader_network) == ("hardened", "open", "open")
    assert (spec.workdir, spec.user, spec.grader_user, spec.git) == (None, None, None, False)
    assert (spec.limits.timeout, spec.limits.grader_timeout, spec.limits.memory) == (8 * 3600, 600, 8 << 30)
    assert task.notices == (OPEN_NOTICE,)
    assert not task.probes


def test_old_spellings_of_limits_and_tags_load():
    spec = load_task(FIXTURES / "old-spelling").spec
    assert (spec.limits.memory, spec.limits.disk, spec.limits.timeout) == (512 << 20, 1 << 30, 120)
    assert spec.tags == ["files", "easy"]


def test_harbors_folders_become_the_grader_the_reference_and_the_build_context():
    task = load_task(FIXTURES / "old-spelling")
    assert list(task.grader) == ["test.sh"]
    assert list(task.probes["complete"]) == ["solve.sh"]
    assert list(task.context) == ["Dockerfile"]


def test_the_canary_comment_is_dropped_from_the_prompt():
    assert load_task(FIXTURES / "old-spelling").spec.prompt == "Write hello to greeting.txt.\n"


def test_only_leading_canary_lines_are_dropped(load):
    task = load(files={"instruction.md": "# CANARY 1\n<!-- canary 2 -->\n\n# Birds\n# canary\n"})
    assert task.spec.prompt == "# Birds\n# canary\n"


@pytest.mark.parametrize(
    ("toml", "agent", "grader"),
    [
        ("[environment]\nallow_internet = false", "none", "none"),
        ('[environment]\nallow_internet = false\nnetwork_mode = "public"', "open", "open"),
        ('[environment]\nnetwork_mode = "no-network"\n[verifier]\nnetwork_mode = "public"', "none", "open"),
        ('[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["*.a.test"]', ["*.a.test"], "open"),
        ('[agent]\nnetwork_mode = "allowlist"', "none", "open"),
        ('[verifier.environment]\nnetwork_mode = "no-network"', "open", "none"),
    ],
)
def test_a_phase_overrides_the_environments_network(load, toml, agent, grader):
    task = load(toml)
    assert (task.spec.network, task.spec.grader_network) == (agent, grader)
    assert (OPEN_NOTICE in task.notices) == (agent == "open")


def test_a_separate_verifier_gets_the_artifacts_and_the_larger_limits(load):
    task = load(
        'artifacts = ["/app/a", {source = "/app/b"}]\n[environment]\nmemory_mb = 512\ncpus = 2\n'
        '[verifier.environment]\ndocker_image = "judge"\nmemory_mb = 1024\ncpus = 1'
    )
    assert task.spec.grading == "snapshot"
    assert task.spec.verifier.artifacts == ["/app/a", "/app/b", "/logs/artifacts"]
    assert task.spec.verifier.image == "judge"
    assert (task.spec.limits.memory, task.spec.limits.cpus) == (1 << 30, 2)


def test_a_prebuilt_image_wins_over_the_dockerfile(load):
    task = load('[environment]\ndocker_image = "ready:1"')
    assert (task.spec.image, task.context, task.template) == ("ready:1", {}, {})


def test_harborignore_filters_the_upload(load):
    task = load(
        files={"tests/.harborignore": "*.log\n!keep.log\n", "tests/a/b.log": "", "tests/keep.log": ""}
    )
    assert sorted(task.grader) == ["keep.log", "test.sh"]


def test_unknown_keys_are_warnings_with_a_line_and_a_fix(load, tmp_path):
    task = load("[metadata]\nanything = 1\n\n[agent]\ntimeout_secs = 5\n\n[enviroment]\ncpus = 1")
    assert (
        f"{tmp_path}/task.toml:5: unknown key 'timeout_secs' is ignored. Did you mean 'timeout_sec'?"
        in task.notices
    )
    assert (
        f"{tmp_path}/task.toml:7: unknown key 'enviroment' is ignored. Did you mean 'environment'?"
        in task.notices
    )
    assert not any("anything" in notice for notice in task.notices)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[environment]\nmemory = 128", r"task.toml:2: environment.memory: '128' is not a size with a unit"),
        ('[environment]\nmemory = "1G"\nmemory_mb = 512', "memory and memory_mb disagree"),
        ('[environment]\nnetwork_mode = "open"', "task.toml:2: .*'public'"),
        ('[agent]\nallowed_hosts = ["a.test"]', "needs network_mode"),
        ("[agent]\ntimeout_sec = -1", "task.toml:2: .*not a duration"),
        ("[agent]\n\ntimeout_sec = ", "task.toml.*is not valid TOML"),
        (
            '[verifier]\nenvironment_mode = "shared"\n[verifier.environment]\ncpus = 1',
            "no environment of its own",
        ),
        ('[[steps]]\nname = "one"', "task.toml:1: .*does not support multi-step"),
        ("[environment]\ngpus = 1", "task.toml:2: .*does not support GPUs"),
        ('[environment]\nos = "windows"', "does not support Windows"),
        ('[environment.tpu]\ntype = "v4"', "does not support TPUs"),
        ('[[environment.mcp_servers]]\nname = "a"', "the transport sse needs a 'url'"),
        ('artifacts = [{source = "/a", service = "db"}]', "names the service 'db', which the task lacks"),
    ],
)
def test_a_bad_or_unsupported_setting_is_refused_by_name(load, toml, message):
    with pytest.raises(BadInput, match=message):
        load(toml)


@pytest.mark.parametrize("part", PARTS)
def test_a_missing_part_is_named(tmp_path, part):
    write_files(tmp_path, {name: text for name, text in PARTS.items() if name != part} | {"task.toml": ""})
    with pytest.raises(BadInput, match=part.rpartition("/")[2]):
        load_task(tmp_path)


def test_a_compose_file_of_harbors_own_variables_leaves_the_limits_to_task_toml(load):
    spec = load(
        "[environment]\ncpus = 2\nenv = {B = 'toml'}",
        """
services:
  main:
    platform: linux/amd64
    command: [sh, -c, sleep infinity]
    environment: ["TEST_DIR=${TEST_DIR}", A=$FROM_HOST, B=compose]
    volumes: ["${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}"]
    network_mode: none
    deploy: {resources: {limits: {cpus: "${CPUS}", memory: 1g}}}
""",
    ).spec
    assert spec.env == {"TEST_DIR": "/tests", "A": "${FROM_HOST}", "B": "toml"}
    assert (spec.limits.cpus, spec.limits.memory) == (2, 1 << 30)
    assert (spec.network, spec.grader_network) == ("none", "none")


def test_a_compose_file_chooses_the_dockerfile_and_its_arguments(load):
    build = r"""{context: app, dockerfile: dev.docker, args: {V: 'a "b" \c', W: 1.10}}"""
    compose = "services: {main: {build: " + build + "}}"
    task = load(compose=compose, files={"environment/app/dev.docker": "FROM x\nARG V=1\nARG VV=2\narg W\n"})
    assert task.context["Dockerfile"].read() == b'FROM x\nARG V="a \\"b\\" \\\\c"\nARG VV=2\narg W="1.10"\n'


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ("{main: {privileged: true}}", "'privileged'"),
        ("{main: {build: {target: test}}}", "'target'"),
        ("{main: {deploy: {resources: {reservations: {devices: []}}}}}", "'reservations'"),
        ("{main: {volumes: ['/data:/data']}}", "host paths in volumes"),
        ("{main: {command: nginx}}", "more than idle"),
        ("{main: {network_mode: host}}", "network_mode: host"),
        ("{main: {platform: windows/amd64}}", "windows/amd64"),
        ("{main: {build: ..}}", "leaves its folder"),
        ("{main: {build: /etc}}", "outside the task"),
    ],
)
def test_compose_features_that_main_cannot_have_are_refused(load, services, message):
    with pytest.raises(BadInput, match=message):
        load(compose=f"services: {services}")


def test_hardened_grading_is_refused_for_a_task_with_no_reward_check(airlock):
    with pytest.raises(BadInput, match="hardened grading protects a 'reward' check"):
        load_task(airlock.task(grading="hardened"))
