"""Connects to a Dask scheduler, or starts one in this process."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import distributed

from runner.errors import BadInput, Fault
from runner.run.settings import RunSettings
from runner.sandbox.backends import open_backend
from runner.text import one_line

_CONNECT_SECONDS = 15


@contextmanager
def connected(settings: RunSettings) -> Iterator[Any]:
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        address: Any = settings.cluster
        if address == "local":
            address = stack.enter_context(_local_cluster(settings))
        else:
            asyncio.run(_check_reachable(address))
        yield stack.enter_context(distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))


async def _check_reachable(address: str) -> None:
    """Tries the scheduler before any Client does, since one that fails to connect hangs Python at exit."""
    security = _security(address)
    try:
        async with distributed.rpc(address, timeout=_CONNECT_SECONDS, connection_args=security) as scheduler:
            await scheduler.identity()
    except (ValueError, TypeError) as error:
        raise BadInput(f"--cluster {address}: {error}. Write it like tcp://host:8786, or `local`.") from None
    except (OSError, RuntimeError) as error:
        raise Fault(
            "engine",
            f"Cannot reach a Dask scheduler at {address} ({one_line(str(_first_cause(error)))}). Start one, "
            "or check TLS: the scheme, the CA and the certificate. `--cluster none` runs the trials here.",
        ) from None


def _security(address: str) -> Any:
    """Returns the connection arguments that Dask's own TLS settings give."""
    security: Any = distributed.Security()
    try:
        arguments = security.get_connection_args("client")
    except OSError as error:
        files = (security.tls_ca_file, security.tls_client_cert, security.tls_client_key)
        # A setting may hold the key itself.
        named = ", ".join(file for file in files if file and "\n" not in file)
        raise BadInput(f"Dask's TLS files cannot be loaded ({error}). Check each of: {named}") from None
    if address.startswith("tls://") and arguments["ssl_context"] is None:
        raise BadInput(
            f"--cluster {address} needs a certificate. Set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
            "and likewise TLS__CLIENT__CERT and TLS__CLIENT__KEY."
        )
    return arguments


def _first_cause(error: BaseException) -> BaseException:
    while error.__cause__ and str(error.__cause__):
        error = error.__cause__
    return error


def _local_cluster(settings: RunSettings) -> Any:
    """Starts a cluster inside this process. No port accepts work for it, so it needs no TLS."""
    with open_backend() as backend:
        threads = settings.jobs or backend.cpus
    # Dask's profiler calls sys._current_frames(), which can deadlock the interpreter in Python 3.11.
    dask.config.set({"distributed.worker.profile.enabled": False})
    return distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=threads,
        processes=False,
        security=distributed.Security(require_encryption=False, tls_ca_file=None),
        memory_limit=None,
        silence_logs=logging.CRITICAL,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
