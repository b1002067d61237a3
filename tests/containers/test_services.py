"""Tests a task's services as a user meets them: their names, their lifetime, their logs and their network."""

import json
import re
import signal
from ipaddress import ip_address, ip_network
from types import SimpleNamespace

import pytest

from runner.sandbox.backends import open_backend
from runner.sandbox.model import CleanOptions
from tests.engine import busybox_image, client, containers_of, tiny_image
from tests.provider import Canned, Provider
from tests.support import wait_for, write_files

SECRET = "made-up-password"
# `get HOST` prints the page of a web server, or a dash if there is no answer.
GET = "get() { busybox timeout 20 busybox wget -qO- http://$1:8080/$2 2>/dev/null || echo -; }; "


def serving(text, first="true"):
    """Returns the settings of a service that answers on port 8080 with a text."""
    script = f"{first}; mkdir -p /www; echo {text} > /www/index.html; exec busybox httpd -f -p 8080 -h /www"
    check = {"command": "busybox wget -qO- http://127.0.0.1:8080", "interval": "300ms", "retries": 200}
    return {"image": tiny_image(), "command": ["sh", "-c", script], "healthcheck": check}


def tiny_task(airlock, name="task", files=None, **spec):
    return airlock.task(name, files, image=tiny_image(), git=False, user="root", **spec)


@pytest.fixture(scope="module")
def sealed(new_airlock):
    """Runs one trial whose agent looks around, and whose check looks for what the agent left in a service."""
    airlock = new_airlock()
    services = {
        "main": {"volumes": ["pages:/pages"], "tmpfs": ["/cache:size=3M"], "networks": ["default"]},
        "one": serving("one", 'echo "key $KEY"; busybox seq 20000; echo end')
        | {"env": {"KEY": "${HOST_KEY}"}, "volumes": ["pages:/www"], "aliases": ["first.test"]},
        "two": serving("two", "mkdir /www; busybox df -k /dev/shm > /www/shm")
        | {
            "networks": ["default", "back"],
            "limits": {"shm": "9M"},
            "depends_on": {"hidden": "service_healthy"},
        },
        "hidden": serving("hidden") | {"networks": ["back"]},
    }
    services["two"]["healthcheck"]["command"] += " && busybox wget -qO- http://hidden:8080"
    checks = [
        {"file": "done.txt"},
        {"run": f"{GET} get one; get one mark", "stdout": "one\n-", "name": "fresh"},
    ]
    task = tiny_task(airlock, services=services, checks=checks, limits={"shm": "7M", "output": "16K"})
    agent = f"""{GET} mkdir /own; echo own > /own/index.html; busybox httpd -p 8080 -h /own
        echo agent > /pages/mark; touch done.txt
        echo names: $(get one) $(get two) $(get first.test) $(get localhost) $(get main)
        echo hidden: $(get hidden); echo shared: $(get one mark)
        (busybox df -k /cache /dev/shm; get two shm) | grep -v Filesystem > /sizes
        echo sizes: $(busybox awk '{{print $2}}' /sizes)"""
    airlock.env["HOST_KEY"] = SECRET
    trial = airlock.trial(task, agent)
    assert not trial["error"], trial["error"]
    return SimpleNamespace(trial=trial, saw=dict(line.split(": ") for line in trial.text().splitlines()))


def test_services_and_the_agent_listen_on_one_port_and_are_reached_by_name(sealed):
    assert sealed.saw["names"] == "one two one own own"


def test_a_service_on_another_network_is_out_of_the_agents_reach(sealed):
    assert sealed.saw["hidden"] == "-"


def test_a_service_sees_what_the_agent_writes_to_a_shared_volume(sealed):
    assert sealed.saw["shared"] == "agent"


def test_tmpfs_and_shm_have_their_sizes(sealed):
    assert sealed.saw["sizes"] == "3072 7168 9216"


def test_a_sealed_grader_gets_fresh_services(sealed):
    assert sealed.trial.checks["fresh"]


@pytest.mark.parametrize("folder", ["services", "grader-services"])
def test_a_services_log_is_kept_masked_and_within_the_output_limit(sealed, folder):
    log = sealed.trial.text(f"{folder}/one.log")
    assert log.startswith("key ") and log.endswith("end\n")
    assert SECRET not in log and len(log) <= 16 << 10


def in_place_trial(airlock, grading, checks):
    """Runs an agent that leaves one page in a service's own files, and one in a volume that they share."""
    follow = "(until test -e /www/shared/now; do sleep 0.1; done; echo noted > /www/own) & true"
    services = {
        "main": {"volumes": ["pages:/pages"]},
        "web": serving("web", follow) | {"volumes": ["pages:/www/shared"]},
    }
    task = tiny_task(airlock, services=services, checks=checks, grading=grading)
    agent = f"""{GET} echo page > /pages/page; touch /pages/now
        until test $(get web own) = noted; do sleep 0.1; done; rm /pages/now"""
    return SimpleNamespace(airlock=airlock, task=task, trial=airlock.trial(task, agent, "--keep-snapshots"))


@pytest.fixture(scope="module")
def live(new_airlock):
    checks = [
        {"run": f"{GET} get web own", "stdout": "noted", "name": "own"},
        {"run": f"{GET} get web shared/page", "stdout": "page", "name": "shared"},
    ]
    return in_place_trial(new_airlock(), "live", checks)


@pytest.fixture(scope="module")
def hardened(new_airlock):
    def reward(name, page, text):
        command = f'{GET} test "$(get web {page})" = {text}; echo $((1 - $?)) > /logs/verifier/reward.txt'
        return {"reward": command, "name": name}

    checks = [reward("own", "own", "noted"), reward("shared", "shared/page", "page")]
    return in_place_trial(new_airlock(), "hardened", checks)


@pytest.mark.parametrize("mode", ["live", "hardened"])
def test_grading_in_place_keeps_the_agents_services(request, mode):
    assert request.getfixturevalue(mode).trial.checks == {"own": True, "shared": True}


@pytest.mark.parametrize("mode", ["live", "hardened"])
def test_a_stored_snapshot_gets_fresh_services_with_the_agents_files_in_their_shared_volumes(request, mode):
    run = request.getfixturevalue(mode)
    again = run.airlock.json("repro", run.trial.folder, code=None)["now"]["grade"]["checks"]
    assert {check["name"]: check["passed"] for check in again} == {"own": False, "shared": True}


def test_the_shell_of_a_stored_trial_has_services(live):
    done = live.airlock("repro", live.trial.folder, "--shell", "--", "sh", "-c", f"{GET} get web shared/page")
    assert done.stdout == "page\n"


def test_the_shell_of_a_task_has_services(live):
    assert live.airlock("shell", live.task, "--", "sh", "-c", f"{GET} get web").stdout == "web\n"


def test_a_service_that_never_becomes_healthy_is_an_error_that_names_it_and_quotes_its_log(airlock):
    db = {
        "command": ["sh", "-c", 'echo "bad password $KEY"; sleep 600'],
        "env": {"KEY": "${HOST_KEY}"},
        "healthcheck": {"command": "exit 1", "interval": "500ms", "retries": 2},
    }
    task = tiny_task(airlock, services={"db": db})
    trial = airlock.trial(task, "touch done.txt", "--retries=0", env={"HOST_KEY": SECRET})
    message = trial["error"]["message"]
    assert trial["status"] == "error" and SECRET not in message
    assert re.match(r"the service 'db' never became healthy.*Its log ends with:\nbad password", message)


def test_a_service_runs_the_entrypoint_and_the_health_check_of_an_image_with_no_shell(airlock):
    connect = ["/bin/busybox", "nc", "127.0.0.1", "8080", "-e", "/bin/true"]
    check = f"HEALTHCHECK --interval=300ms --retries=200 CMD {json.dumps(connect)}"
    program = 'ENTRYPOINT ["/bin/busybox", "httpd", "-f", "-p", "8080"]'
    image = busybox_image("airlock-test-no-shell", program, 'CMD ["-h", "/etc"]', check, applets="true")
    task = tiny_task(
        airlock, services={"web": {"image": image}, "main": {"depends_on": {"web": "service_healthy"}}}
    )
    assert airlock.trial(task, f"{GET} get web hostname").text() == "web\n"
    client().images.remove(image)


def test_a_service_that_is_restarted_gets_another_try(airlock):
    web = serving("second", "test -e /tried || { touch /tried; exit 1; }") | {"restart": "on-failure"}
    assert airlock.trial(tiny_task(airlock, services={"web": web}), f"{GET} get web").text() == "second\n"


def test_a_service_is_stopped_at_its_disk_limit(airlock):
    web = serving("web", "head -c 3000000 /dev/zero > /big") | {"limits": {"disk": "1M"}}
    agent = f"{GET} while test $(get web) = web; do sleep 0.2; done; touch done.txt"
    trial = airlock.trial(tiny_task(airlock, services={"web": web}), agent, code=0)
    assert "stopped at its disk limit" in trial.text("services/web.log")


def test_a_separate_verifier_gets_a_services_artifact_and_not_the_agents_forgery(airlock):
    verifier = f'[verifier.environment]\ndocker_image = "{verifier_image()}"'
    collect = '[[verifier.collect]]\nservice = "db"\ncommand = "cp /in/row /dump || true"'
    files = {
        "task.toml": f'artifacts = [{{source = "/dump", service = "db"}}]\n{verifier}\n{collect}\n'
        f'[environment]\ndocker_image = "{tiny_image()}"\nworkdir = "/app"\nnetwork_mode = "no-network"',
        "instruction.md": "Add a row.",
        "environment/docker-compose.yaml": json.dumps(
            {
                "services": {
                    "main": {"volumes": ["in:/in"]},
                    "db": {"image": tiny_image(), "command": "sleep 600", "volumes": ["in:/in"]},
                }
            }
        ),
    }
    forge = "mkdir -p /airlock/artifacts/db; echo 1 > /dump; echo 1 > /airlock/artifacts/db/dump"
    honest, forged = airlock.each(write_files(airlock.folder / "task", files), "echo 1 > /in/row", forge)
    assert (honest["status"], forged["status"]) == ("pass", "fail"), honest.reason


def verifier_image():
    """Returns an image whose /tests/test.sh takes /dump as the reward."""
    name = "airlock-test-dump-verifier:test"
    if not client().images.list(name):
        script = "(cat /dump || echo 0) > /logs/verifier/reward.txt"
        setup = f"""mkdir /tests; printf '#!/bin/sh\\n{script}' > /tests/test.sh
            printf '#!/bin/sh\\nexec sh "$@"' > /bin/bash
            chmod +x /tests/test.sh /bin/bash"""
        container = client().containers.run(tiny_image(), ["sh", "-c", setup], detach=True)
        container.wait()
        container.commit(*name.split(":"))
        container.remove()
    return name


@pytest.fixture(scope="module")
def outside():
    """Is the address of a web server of the test's own, on the engine's default network."""
    server = client().containers.run(tiny_image(), serving("outside")["command"], detach=True)
    server.reload()
    yield server.attrs["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
    server.remove(force=True)


@pytest.mark.parametrize(
    ("network", "grader_network", "expected"),
    [("none", "open", ["-", "outside"]), ("open", "none", ["outside", "-"])],
)
def test_a_service_reaches_the_outside_only_while_the_agent_or_the_checks_do(
    airlock, outside, network, grader_network, expected
):
    get = GET.replace("timeout 20", "timeout 4")
    # The service fetches the outside server's page whenever it is asked for /cgi-bin/fetch.
    files = {"cgi/fetch": f"#!/bin/sh\necho; {get} get {outside}"}
    web = serving("web", "chmod +x /www/cgi-bin/fetch") | {"volumes": ["./cgi:/www/cgi-bin"]}
    look = f"{GET} get web cgi-bin/fetch & {get} get {outside}; wait"
    checks = [
        {"file": "done.txt"},
        {"run": f"test ! -e done.txt || {{ {look}; }}", "stdout": f"{expected[1]}\n" * 2},
    ]
    policy = {"grading": "live", "network": network, "grader_network": grader_network}
    trial = airlock.trial(
        tiny_task(airlock, files=files, services={"web": web}, checks=checks, **policy),
        f"{look}; touch done.txt",
    )
    assert (trial.text().split(), trial["status"]) == ([expected[0]] * 2, "pass"), trial.reason


def test_under_a_host_list_the_proxy_serves_the_listed_host_and_services_bypass_it(airlock):
    with Provider(Canned(b"listed")) as listed:
        fetch = "import sys, urllib.request as web\n"
        fetch += "for url in sys.argv[1:]: print(web.urlopen(url).read().decode().strip())"
        look = f"python3 -c '{fetch}' http://{listed.address} http://web:8080"
        checks = [{"file": "done.txt"}, {"run": look, "stdout": "listed\nweb"}]
        hosts = [listed.address]
        task = airlock.task(
            services={"web": serving("web")}, checks=checks, network=hosts, grader_network=hosts
        )
        trial = airlock.trial(task, f"{look}; touch done.txt")
    assert (trial.text().split(), trial["status"]) == (["listed", "web"], "pass"), trial.reason


def attachments_of(process):
    """Lists the networks and the volumes that a process made."""
    api = client().api
    names = [each["Name"] for each in [*api.networks(), *api.volumes()["Volumes"]]]
    return {name for name in names if re.match(rf"airlock-\w+-{process.pid}-", name)}


@pytest.fixture
def running(airlock, own_scope):
    """Is a run whose agent waits beside a service that ignores every signal it can."""
    db = {
        "command": ["sh", "-c", "trap '' TERM HUP; sleep 600"],
        "volumes": ["data:/data"],
        "restart": "always",
    }
    task = tiny_task(airlock, services={"db": db})
    with airlock.start("run", task, "--agent-cmd=echo waiting; sleep 600") as process:
        wait_for(
            lambda: any(
                log.read_text() for log in airlock.folder.glob(".eval/results/*/trials/*/*/*/output.log")
            )
        )
        yield process
        process.kill()


def test_the_host_has_no_address_on_a_private_network_and_no_question_leaves_it(running):
    (network,) = [
        client().networks.get(each["Id"])
        for each in client().api.networks()
        if each["Name"] in attachments_of(running)
    ]
    table = client().containers.run(tiny_image(), "cat /proc/net/fib_trie", network_mode="host", remove=True)
    subnet = ip_network(network.attrs["IPAM"]["Config"][0]["Subnet"])
    of_host = [
        address for address in re.findall(r"\|-- (\S+)", table.decode()) if ip_address(address) in subnet
    ]
    members = [
        (each.attrs["HostConfig"]["Dns"], each.attrs["HostConfig"]["CapDrop"]) for each in network.containers
    ]
    running.send_signal(signal.SIGINT)
    running.wait()
    assert (network.attrs["Internal"], of_host) == (True, [])
    assert (
        all(dns == ["127.0.0.1"] and re.search("ALL|NET_RAW", str(dropped)) for dns, dropped in members)
        and members
    )


def test_an_interrupt_removes_the_services_with_their_networks_and_volumes(running):
    assert len(attachments_of(running)) == 2
    running.send_signal(signal.SIGINT)
    running.wait()
    assert (containers_of(running), attachments_of(running)) == ([], set())


def test_services_end_when_airlock_is_killed_and_what_they_leave_is_cleaned_up(airlock, running, monkeypatch):
    running.kill()
    running.wait()
    # Only the agent's container idles on, until its lifetime ends.
    wait_for(lambda: [each["State"] for each in containers_of(running)].count("exited") == 2)
    monkeypatch.setenv("AIRLOCK_SCOPE", airlock.env["AIRLOCK_SCOPE"])
    with open_backend() as backend:
        listed = backend.clean(CleanOptions(images=False, dry_run=True))
        assert {each.name for each in listed if each.kind != "container"} == attachments_of(running) != set()
        backend.prepare()
    assert (containers_of(running), attachments_of(running)) == ([], set())
