"""Tests what every back end must do with a sandbox's services, their order, their volumes and their logs."""

from dataclasses import replace

import pytest

from runner.errors import Fault
from runner.sandbox.clock import Deadline
from runner.sandbox.model import ServiceGroup
from runner.task.services import Service
from runner.task.tree import Entry

SYSTEMS = ("busybox", "memory")
USERS = ("root",)
IDLE = "sleep 600"


def output_of(sandbox, command):
    return bytes(sandbox.exec(command, Deadline(120)).stdout)


def check(command, retries=300):
    return {"command": command, "interval": "200ms", "retries": retries}


@pytest.fixture
def beside(spec):
    """Returns a function that adds services to the spec. Each is a script for `sh`, with its settings."""

    def with_services(main=None, files=None, log=None, start_timeout=300, **scripts):
        services = {
            name: Service(image=spec.image, command=["sh", "-c", script], **settings)
            for name, (script, settings) in scripts.items()
        }
        services["main"] = Service(**main or {})
        return replace(spec, services=ServiceGroup(services, files or {}, start_timeout, log=log))

    return with_services


def test_services_and_the_sandbox_start_in_the_order_of_their_conditions(backend, beside):
    shared = {"volumes": ["data:/data"]}
    spec = beside(
        main=shared | {"depends_on": {"last": "service_completed_successfully"}},
        last=("echo last >> /data/order", shared | {"depends_on": {"slow": "service_healthy"}}),
        slow=(
            f"sleep 0.5; echo slow >> /data/order; touch /tmp/up; {IDLE}",
            shared
            | {
                "healthcheck": check("test -e /tmp/up"),
                "depends_on": {"job": "service_completed_successfully"},
            },
        ),
        job=("sleep 1; echo job >> /data/order", shared),
    )
    with backend.start_one(spec) as sandbox:
        assert output_of(sandbox, "cat /data/order") == b"job\nslow\nlast\n"


def test_a_command_in_a_service_gets_its_variables_folder_and_files(backend, beside):
    settings = {"env": {"OWN": "1"}, "workdir": "/tmp", "volumes": ["./one:/tmp/one", "./many:/many"]}
    files = {"one": Entry(b"file\n"), "many/a": Entry(b"folder\n")}
    with backend.start_one(beside(files=files, db=(IDLE, settings))) as sandbox:
        assert output_of(sandbox.services["db"], "echo $OWN $OF_TASK; cat one /many/a").split() == [
            b"1",
            b"file",
            b"folder",
        ]


def test_a_read_only_volume_cannot_be_written(backend, beside):
    with backend.start_one(beside(main={"volumes": ["./a:/a:ro"]}, files={"a/f": Entry(b"kept")})) as sandbox:
        assert output_of(sandbox, "echo lost > /a/f; cat /a/f") == b"kept"


def test_a_sandbox_that_joins_another_shares_its_volumes_and_a_new_one_does_not(backend, beside):
    spec = beside(main={"volumes": ["data:/data"]})
    look = "test -e /data/mark && echo shared"
    with backend.start_one(spec, "offline") as first:
        output_of(first, "touch /data/mark")
        with backend.start_one(spec, first) as joined, backend.start_one(spec) as fresh:
            assert (output_of(joined, look), output_of(fresh, look)) == (b"shared\n", b"")


def test_a_service_ends_with_its_sandbox_and_leaves_its_log(backend, beside):
    logs = {}
    db = (f"echo out; echo err >&2; touch /tmp/up; {IDLE}", {"healthcheck": check("test -e /tmp/up")})
    with backend.start_one(beside(log=logs.__setitem__, db=db)) as sandbox:
        service = sandbox.services["db"]
    assert sorted(logs["db"].split()) == [b"err", b"out"]
    with pytest.raises(Fault):
        output_of(service, "true")


@pytest.mark.parametrize(
    ("script", "retries", "start_timeout", "problem"),
    [
        (IDLE, 5, 300, r"never became healthy \(its health check printed: not yet\)"),
        ("exit 3", 300, 300, "exited with 3"),
        (IDLE, 300, 2, "was not ready within 2s"),
    ],
)
def test_a_service_that_is_never_ready_is_named_with_its_log(
    backend, beside, script, retries, start_timeout, problem
):
    db = (f"echo last words; {script}", {"healthcheck": check("echo not yet; exit 1", retries)})
    message = f"the service 'db' {problem}.*Its log ends with:\nlast words"
    with pytest.raises(Fault, match=message), backend.start_one(beside(start_timeout=start_timeout, db=db)):
        pass
