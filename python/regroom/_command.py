"""Finding the `regroom` command and its settings, and running it on one module of PTX."""

import hashlib
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


class RegroomError(RuntimeError):
    """regroom could not handle a kernel, and was told to be strict."""


class RegroomWarning(UserWarning):
    """regroom has left a kernel as it was, or has something else to say about it."""


def find_executable() -> Path:
    """Returns the command that was installed with this package, whether or not its environment is activated."""
    candidates = []
    try:
        for file in importlib.metadata.files("regroom") or []:
            if file.name == "regroom":
                candidates.append(Path(str(file.locate())))
    except importlib.metadata.PackageNotFoundError:
        pass
    # `pip install --target` moves the command here after it has recorded another place.
    candidates.append(Path(__file__).parent.parent / "bin" / "regroom")
    if on_path := shutil.which("regroom"):
        candidates.append(Path(on_path))

    for candidate in candidates:
        if candidate.is_file():
            return candidate.resolve()
    raise RegroomError("the `regroom` command is neither beside this package nor on PATH")


def find_settings(named: str | os.PathLike[str] | None) -> Path | None:
    """Looks for `regroom.toml` as the command does."""
    name = os.fspath(named) if named is not None else os.environ.get("REGROOM_CONFIG")
    if name:
        return None if name == "none" else Path(name)
    start = Path.cwd()
    for folder in (start, *start.parents):
        if (folder / "regroom.toml").is_file():
            return folder / "regroom.toml"
    return None


def is_set(variable: str) -> bool:
    """Reads a switch in the environment as the command does."""
    return os.environ.get(variable, "").lower() not in ("", "0", "n", "no", "f", "false", "off")


@dataclass
class Rewritten:
    """A kernel's PTX, with the bytes of shared memory that it is now to be launched with, and that it declares."""

    ptx: str
    dynamic_shared: int
    static_shared: int = 0


class Command:
    """`regroom ptxas` with fixed options and settings.

    The settings are read once, and each run gets a copy. So `key` still describes the result if the file is edited.
    """

    def __init__(self, options: Sequence[str], settings_file: Path | None, *, verbose: bool) -> None:
        self._executable = find_executable()
        self._options = list(options)
        self._verbose = verbose
        self._settings_file = settings_file
        self._settings = settings_file.read_bytes() if settings_file else None

        # The executable's bytes tell builds apart even where their version is the same.
        digest = hashlib.sha256(repr((self._options, self._settings)).encode())
        digest.update(self._executable.read_bytes())
        self.key = digest.hexdigest()

    def rewrite(
        self, name: str, ptxas_command: Sequence[str], folder: Path, *, threads: int, dynamic: int
    ) -> Rewritten:
        """Returns the PTX that `ptxas_command` should get in place of its input. `folder` is for temporary files."""
        output = folder / "rewritten.ptx"
        table = folder / "table.json"
        settings_copy = folder / "regroom.toml"
        if self._settings is not None:
            settings_copy.write_bytes(self._settings)

        ptxas, *ptxas_arguments = ptxas_command
        command = [
            str(self._executable),
            "ptxas",
            *self._options,
            *(["--regroom-verbose"] if self._verbose else []),
            f"--regroom-config={'none' if self._settings is None else settings_copy}",
            f"--regroom-block={threads}",
            f"--regroom-dynamic-shared={dynamic}",
            f"--regroom-ptxas={ptxas}",
            f"--regroom-emit-ptx={output}",
            f"--regroom-table={table}",
            *ptxas_arguments,
        ]
        # These two were read when the options were fixed.
        environment = {**os.environ, "REGROOM_STRICT": "0", "REGROOM_VERBOSE": "0"}
        finished = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)

        # The user knows the kernel and the settings by other names than those of their temporary files.
        log = os.fsdecode(finished.stderr).strip().replace(str(settings_copy), str(self._settings_file))
        for argument in ptxas_arguments:
            if argument.startswith(str(folder)):
                log = log.replace(argument, f"{name}.ptx")

        if finished.returncode != 0:
            raise RegroomError(log.removeprefix("regroom: ") or f"the command ended with code {finished.returncode}")
        if log and self._verbose:
            print(log, file=sys.stderr)
        elif log:
            warnings.warn(log, RegroomWarning, stacklevel=1)

        ptx = output.read_text(encoding="utf-8")
        for kernel in json.loads(table.read_bytes())["kernels"]:
            if kernel["name"] == name:
                return Rewritten(ptx, kernel["dynamic_shared"], kernel["static_shared"])
        return Rewritten(ptx, dynamic)
