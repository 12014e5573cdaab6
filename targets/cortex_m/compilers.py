"""Calling a C compiler on generated code."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from edgecc.errors import InputError

ZIG_CC = (sys.executable, "-m", "ziglang", "cc")
"""Clang, from the `ziglang` package."""


def compile_c(command: Sequence[str], source: Path, folder: Path, purpose: str) -> None:
    """Run the command on the source, in a folder. `purpose` says in an error what the build was for."""
    try:
        result = subprocess.run(
            [*command, str(source.absolute())],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError as error:
        raise InputError(f"{command[0]} is not installed", "Install it, and put it on the PATH.") from error
    if result.returncode:
        raise InputError(f"cannot build {source} for {purpose}:\n{result.stderr.strip()}")
