"""Runs one service: its image's own program, in a container that cannot outlive Airlock's process.

That program need not end by itself, and its image need not have a shell. So a second, idle container, the
keeper, owns the service's network and its process namespace. The keeper ends when Airlock's connection to
its stdin closes or its lifetime is over, and the kernel then kills every process in the namespace.
"""

from collections.abc import Sequence
from typing import Any

from docker.types import Mount

from runner.sandbox.docker.container import Container
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.engine import Engine
from runner.sandbox.model import ServiceState
from runner.task.services import Service, ServiceHealthCheck

# A shell gives a background job no stdin, so this passes it on as descriptor 3.
KEEPER_ENTRYPOINT = ("sh", "-c", 'exec 3<&0; { read _ <&3; kill $$; } & exec "$@"', "sh")
_NANOSECONDS = 10**9


class ServiceContainer(Container):
    """Represents the container that runs a service's program, in the namespaces of its keeper."""

    def __init__(self, engine: Engine, service: Service, keeper: Container, mounts: Sequence[Mount]) -> None:
        self.service = service
        self.keeper = keeper
        # Images are written for Docker's defaults: most start as root, and then change their user.
        options = ContainerOptions(
            lifetime=keeper.options.lifetime,
            limits=service.limits,
            network=f"container:{keeper.name}",
            has_capabilities=True,
            allows_raw_sockets=keeper.options.allows_raw_sockets,
            allows_sudo=True,
            keeps_log=True,
        )
        super().__init__(engine, str(service.image), options, mounts=mounts)

    def _config(self, mounts: Sequence[Mount]) -> dict[str, Any]:
        service = self.service
        config = super()._config(mounts)
        config["host_config"] |= {
            "Init": False,
            "PidMode": f"container:{self.keeper.name}",
            "RestartPolicy": {"Name": service.restart},
        }
        return config | {
            # The engine takes an empty word, and not an empty list, to mean no entrypoint.
            "entrypoint": [""] if service.entrypoint == [] else service.entrypoint,
            "command": service.command,
            "environment": service.env,
            "user": service.user,
            "working_dir": service.workdir,
            "healthcheck": _healthcheck(service.healthcheck) if service.healthcheck else None,
        }

    def service_state(self) -> ServiceState:
        description = self.inspect()
        state = description["State"]
        health = state.get("Health") or {}
        status = health.get("Status") or None
        if state["Restarting"]:
            # The engine calls a container that has stopped unhealthy, although this one gets another try.
            status = status and "starting"
        return ServiceState(
            exit_code=None if state["Running"] or state["Restarting"] else state["ExitCode"],
            health=status,
            health_output=health["Log"][-1]["Output"] if health.get("Log") else "",
            restarts=description["RestartCount"],
            ran_out_of_memory=state["OOMKilled"],
        )

    def log(self) -> bytes:
        # Some images write their log to the stdout of process 1, which is the keeper's.
        output = super().log() + self.keeper.log()
        if self.halted:
            output += f"\n[airlock: the service was stopped at its {self.halted} limit]\n".encode()
        return output


def _healthcheck(check: ServiceHealthCheck) -> dict[str, object]:
    if check.disable:
        return {"test": ["NONE"]}
    test = []
    if check.command:
        test = ["CMD-SHELL", check.command] if isinstance(check.command, str) else ["CMD", *check.command]
    return {
        "test": test,
        "interval": int(check.interval * _NANOSECONDS),
        "timeout": int(check.timeout * _NANOSECONDS),
        "start_period": int((check.start_period or 0) * _NANOSECONDS),
        "retries": check.retries,
    }
