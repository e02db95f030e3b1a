"""The source of the last release, which runs in this environment as a peer."""

import compileall
import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.support.commands import CHECKOUT
from hal.errors import BadInput

RELEASE_COMMIT, RELEASE_NAME = "b193691", "version 0.1.0"
PROGRAM_MODULES = {"deploy": "deploy.cli", "learn": "learning.cli"}


@contextmanager
def open_release_checkout() -> Iterator[Path]:
    """Yield a temporary directory that holds the release's source, byte-compiled as in an installation."""
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        raise BadInput(f"commit {RELEASE_COMMIT} is not in this clone; run `git fetch --unshallow`")
    with tempfile.TemporaryDirectory() as directory:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            tar.extractall(directory)
        compileall.compile_dir(directory, quiet=1)
        yield Path(directory)


def build_python_command(checkout: Path, code: str, *arguments: object) -> list[str]:
    """Return the command that runs `code` with the packages of `checkout`, as do its child processes."""
    return ["/usr/bin/env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-c", code, *map(str, arguments)]


def build_program_command(checkout: Path, program: str, *arguments: object) -> list[str]:
    """Return the command that runs the `deploy` or `learn` of `checkout`."""
    return build_python_command(checkout, f"from {PROGRAM_MODULES[program]} import main; main()", *arguments)
