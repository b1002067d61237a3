"""The content of a Harbor task.toml, in old and new spellings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from runner.task.formats.foreign import Foreign, Text
from runner.task.limits import Network
from runner.task.model import AbsolutePath
from runner.units import Duration, Size

Megabytes = Annotated[
    Size, BeforeValidator(lambda value: f"{value}M" if str(value).replace(".", "").isdigit() else value)
]


class Networked(Foreign):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: Network | None = None

    @model_validator(mode="after")
    def _hosts_go_with_their_mode(self) -> Self:
        if isinstance(self.allowed_hosts, list) and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts needs network_mode = "allowlist". Set it, or drop the hosts')
        return self

    def network(self, otherwise: Network) -> Network:
        if self.network_mode is None:
            return otherwise
        return "open" if self.network_mode == "public" else self.allowed_hosts or "none"


class Health(Foreign):
    command: str
    interval_sec: Duration = 5.0
    timeout_sec: Duration = 30.0
    start_period_sec: Annotated[Duration | None, BeforeValidator(lambda value: value or None)] = None
    start_interval_sec: Duration = 5.0
    retries: int = Field(default=3, ge=1)


class Environment(Networked):
    build_timeout_sec: Duration = 600.0
    docker_image: str | None = None
    os: str = "linux"
    workdir: AbsolutePath | None = None
    env: dict[str, Text] = {}
    healthcheck: Health | None = None
    allow_internet: bool = True
    cpus: float | None = Field(default=None, gt=0)
    memory_mb: Megabytes | None = None
    storage_mb: Megabytes | None = None
    memory: Size | None = None
    storage: Size | None = None
    gpus: int = 0
    gpu_types: list[str] = []
    tpu: Any = None
    mcp_servers: list[Any] = []
    skills_dir: str | None = None

    @model_validator(mode="after")
    def _spellings_agree(self) -> Self:
        for key in ("memory", "storage"):
            if len({getattr(self, key), getattr(self, f"{key}_mb")} - {None}) > 1:
                raise ValueError(f"{key} and {key}_mb disagree. Keep one of them")
        return self

    @property
    def baseline(self) -> Network:
        return self.network("open" if self.allow_internet else "none")


class Agent(Networked):
    timeout_sec: Duration | None = None
    user: Text | None = None


class Collect(Foreign):
    command: str
    service: str = "main"
    timeout_sec: Duration = 60.0
    user: Text | None = None


class Verification(Networked):
    timeout_sec: Duration = 600.0
    user: Text | None = None
    env: dict[str, Text] = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[Collect] = []

    @model_validator(mode="after")
    def _has_one_mode(self) -> Self:
        if self.environment_mode == "shared" and self.environment:
            raise ValueError("a shared verifier has no environment of its own. Drop the mode, or the table")
        return self

    @property
    def is_separate(self) -> bool:
        return self.environment_mode == "separate" or self.environment is not None


class Artifact(Foreign):
    source: str
    destination: str | None = None
    exclude: list[str] = []
    service: str = "main"


class Package(Foreign):
    name: str = ""
    version: Text | None = None
    description: str = ""
    authors: list[Any] = []
    keywords: list[Text] = []


class Solution(Foreign):
    env: dict[str, Text] = {}


class Config(Foreign):
    schema_version: Text = ""
    version: Text = ""
    source: str = ""
    task: Package = Field(default_factory=Package)
    metadata: dict[str, Any] = {}
    agent: Agent = Field(default_factory=Agent)
    verifier: Verification = Field(default_factory=Verification)
    environment: Environment = Field(default_factory=Environment)
    solution: Solution = Field(default_factory=Solution)
    artifacts: list[
        Annotated[Artifact, BeforeValidator(lambda it: {"source": it} if isinstance(it, str) else it)]
    ] = []
    steps: list[Any] = []
    multi_step_reward_strategy: str = "mean"
