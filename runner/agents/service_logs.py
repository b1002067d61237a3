"""Stores the output of a trial's services, masked and limited in size."""

from contextlib import closing
from pathlib import Path

from runner.agents.logs import OutputLog
from runner.masking import Masker
from runner.sandbox.model import STDOUT, ServiceLogSink


def service_log_writer(folder: Path, limit: int, mask: Masker) -> ServiceLogSink:
    """Returns a function that writes a service's output to NAME.log in the folder."""

    def write(name: str, output: bytes) -> None:
        folder.mkdir(exist_ok=True)
        with closing(OutputLog(folder / f"{name}.log", limit, mask)) as log:
            log(STDOUT, output)

    return write
