"""Describes projects in Rust, Go and JavaScript. Their tools are Debian's, unless a flag names an image."""

import posixpath
import re
import shlex

from runner.authoring.from_commit.projects.base import CheckSettings, Environment, Project, apt_install
from runner.authoring.from_commit.projects.resolver import Resolver

_INTEGRATION_TEST = re.compile(r"(?:^|/)tests/([^/]+?)(?:\.rs|/main\.rs)$")


def _context(packages: str) -> dict[str, str]:
    return {"Dockerfile": f"FROM airlock-base\nRUN {apt_install(packages)}\n"}


class RustProject(Project):
    """Is tested with `cargo test`."""

    manifests = ("Cargo.toml",)
    suffixes = (".rs",)

    def derived_environment(self, resolver: Resolver) -> Environment:
        # Without a lock file, this prefers the versions that the image's compiler can build.
        fetch = "CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback cargo fetch"
        return Environment(
            _context("cargo-web rustc-web gcc libc6-dev pkg-config"),
            # The bug may keep the tests from compiling.
            setup=[fetch, "cargo test --workspace --no-run || true"],
            env={"CARGO_NET_OFFLINE": "true"},
        )

    def derived_checks(self) -> list[CheckSettings]:
        return [self._check("")]

    def nearest_checks(self) -> list[CheckSettings]:
        paths = (path for path in self.parts.changed_tests if path in self.parts.after)
        targets = [
            f" --test {shlex.quote(found[1])}" for found in map(_INTEGRATION_TEST.search, paths) if found
        ]
        return [self._check("".join(targets))] if targets else []

    def _check(self, targets: str) -> CheckSettings:
        return self.command_check(f"cargo test --workspace --no-fail-fast{targets} 2>&1") | {
            "results": "cargo"
        }


class GoProject(Project):
    """Is tested with `go test`."""

    manifests = ("go.mod",)
    suffixes = (".go",)

    def derived_environment(self, resolver: Resolver) -> Environment:
        # Compiling the tests now fills Go's cache. The bug may keep them from compiling.
        setup = ["go mod download", "go test -run '^$' ./... || true"]
        return Environment(_context("golang-go gcc libc6-dev"), setup, env={"GOPROXY": "off"})

    def derived_checks(self) -> list[CheckSettings]:
        return [self._check(["./..."])]

    def nearest_checks(self) -> list[CheckSettings]:
        paths = [path for path in (*self.parts.changed_tests, *self.parts.fix) if path in self.parts.after]
        folders = {f"./{posixpath.dirname(path)}" for path in paths if path.endswith(".go")}
        return [self._check(sorted(folders))] if folders else []

    def _check(self, packages: list[str]) -> CheckSettings:
        return self.command_check(f"go test -json -count=1 {shlex.join(packages)}") | {"results": "go"}


class NodeProject(Project):
    """Is tested with `npm test`, which gives one result for the whole suite."""

    manifests = ("package.json",)
    suffixes = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")

    def derived_environment(self, resolver: Resolver) -> Environment:
        installs = {
            "package-lock.json": "npm ci",
            "npm-shrinkwrap.json": "npm ci",
            "pnpm-lock.yaml": "npm install --global pnpm@9 && pnpm install --frozen-lockfile",
            "yarn.lock": "npm install --global yarn@1 && yarn install --frozen-lockfile",
        }
        dated = f"npm install --no-package-lock --before {self.parts.date:%Y-%m-%dT%H:%M:%SZ}"
        install = next((command for file, command in installs.items() if file in self.parts.before), dated)
        # Test runners would otherwise wait for changes, and npm would ask its registry about itself.
        env = {"CI": "true", "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
        return Environment(_context("nodejs npm"), [f"export NPM_CONFIG_AUDIT=false; {install}"], env)

    def derived_checks(self) -> list[CheckSettings]:
        return [self.command_check("npm test")]
