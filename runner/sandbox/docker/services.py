"""Creates the services of one set of sandboxes, with their networks and volumes, and keeps their logs."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from runner.errors import Fault, Interrupted
from runner.sandbox.docker import networks
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.container_options import ContainerOptions, PrivateNetworks
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.sandbox import DockerSandbox, SharedNetwork
from runner.sandbox.docker.service_container import KEEPER_ENTRYPOINT, ServiceContainer
from runner.sandbox.docker.service_volumes import ServiceVolumes
from runner.sandbox.model import NetworkMode, SandboxSpec, ServiceGroup, names_of
from runner.sandbox.services import services_after_main, start_group
from runner.task.services import MAIN, Service, start_order


class RunningServices:
    """Holds the services of a sandbox. All that it makes is removed when `stack` closes."""

    def __init__(
        self, engine: Engine, group: ServiceGroup, main: SandboxSpec, mode: NetworkMode, stack: ExitStack
    ) -> None:
        """Creates the services without starting them. The image of `main` is the one that keepers run."""
        self.group = group
        self.sandboxes: dict[str, DockerSandbox] = {}
        self._engine = engine
        self._image = main.image
        self._mode = mode
        self._lifetime = main.lifetime + 2 * group.start_timeout
        self._stack = stack
        self._containers: dict[str, ServiceContainer] = {}
        self._networks: dict[str, str] = {}
        # Networks and volumes are made as they are needed, but must be removed after every container.
        self._attachments = stack.enter_context(ExitStack())
        self.volumes = ServiceVolumes(engine, group, main.image, self._lifetime, self._attachments)
        # The first container that mounts a volume fills it from its image, so the order is Compose's.
        for name in start_order(group.others):
            if name != MAIN:
                self._create(name, group.services[name])
        self.set_online(mode == "open")

    def options_for_main(self, options: ContainerOptions) -> ContainerOptions:
        """Returns the options with which a sandbox of the set, or one that joins it, reaches the services."""
        main = self.group.main
        if not self.group.others and not main.extra_hosts:
            return options
        if services_after_main(self.group):
            options = replace(options, lifetime=options.lifetime + self.group.start_timeout)
        options = replace(options, allows_raw_sockets=self._mode == "open")
        if options.joins_network:
            return options
        private = self._private_networks(main, [MAIN, *main.aliases])
        return replace(options, network=private.names[0], private=private)

    def start_around(self, start_main: Callable[[], None]) -> None:
        """Starts the services, calls `start_main` in its turn, and returns once all are ready."""
        # Every name resolves before any service runs, which the nodes of a cluster need.
        for container in self._containers.values():
            self._stack.enter_context(closing(container.keeper.attach(has_output=False)))
            container.keeper.start()
        start_group(self.group, self._containers, start_main, self._engine.closing)
        for name, sandbox in self.sandboxes.items():
            sandbox.set_disk_limit(self.group.services[name].limits.disk)

    def set_online(self, online: bool) -> None:
        for name, sandbox in self.sandboxes.items():
            sandbox.set_online(online and not self.group.services[name].offline)

    def disturbance(self) -> Fault | None:
        """Returns a Fault if a service was stopped from outside. An agent may bring one down, though."""
        for container in self._containers.values():
            if not container.state["Running"]:
                try:
                    container.check_not_ended_from_outside()
                    container.keeper.check_not_ended_from_outside()
                except Fault as fault:
                    return fault
        return None

    def _create(self, name: str, service: Service) -> None:
        private = replace(
            self._private_networks(service, names_of(name, service)), hostname=service.hostname or name
        )
        options = ContainerOptions(
            lifetime=self._lifetime,
            network=private.names[0],
            private=private,
            allows_raw_sockets=self._mode == "open" and not service.offline,
            entrypoint=KEEPER_ENTRYPOINT,
            has_stdio=True,
            keeps_log=True,
        )
        mounts = self.volumes.mounts_of(name)
        keeper = self._stack.enter_context(Container(self._engine, self._image, options))
        keeper.join_further_networks()
        try:
            container = self._stack.enter_context(ServiceContainer(self._engine, service, keeper, mounts))
            self.volumes.copy_single_files(name, container)
        except Fault as fault:
            raise Fault(fault.category, f"the service '{name}': {fault}", transient=fault.transient) from None
        self._containers[name] = container
        self._stack.callback(self._keep_log, name)
        # With no user and no folder, a command gets those of the service's own program.
        spec = SandboxSpec(self._image, self._lifetime, user="", workdir="")
        sandbox = DockerSandbox(container, spec, SharedNetwork(keeper, is_online=False))
        self.sandboxes[name] = self._stack.enter_context(closing(sandbox))

    def _private_networks(self, service: Service, aliases: list[str]) -> PrivateNetworks:
        for name in service.networks:
            if name not in self._networks:
                network = networks.private_network(self._engine, self._lifetime)
                self._networks[name] = self._attachments.enter_context(network)
        return PrivateNetworks(
            names=[self._networks[name] for name in dict.fromkeys(service.networks)],
            aliases=aliases,
            name_servers=networks.name_servers(self._engine, self._mode, self._image),
            extra_hosts={host: str(address) for host, address in service.extra_hosts.items()},
        )

    def _keep_log(self, name: str) -> None:
        if self.group.log:
            # A verdict stands even if the engine fails now.
            with suppress(Fault, Interrupted):
                self.group.log(name, self._containers[name].log())
