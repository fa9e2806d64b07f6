"""Finding the `regroom` command and its settings, and running it."""

import functools
import hashlib
import importlib.metadata
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from _regroom_startup import OFF

from ._errors import ArgumentError, GoalError, InputError, RegroomError, ToolError

Block = int | Sequence[int]
Strategy = Literal["best", "demote", "pragma", "cap"]

_ERROR_OF_EXIT_CODE: dict[int, type[RegroomError]] = {1: GoalError, 2: InputError}


@functools.cache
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
    raise ToolError("the `regroom` command is neither beside this package nor on PATH")


@functools.cache
def build_digest() -> str:
    """Tells this build of regroom from any other, even from one of the same version."""
    digest = hashlib.sha256(find_executable().read_bytes())
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def find_settings(named: str | os.PathLike[str] | None) -> Path | None:
    """Looks for `regroom.toml` as the command does."""
    if named is not None and not isinstance(named, (str, os.PathLike)):
        raise ArgumentError(f"config must be a path or 'none', not {named!r}")
    name = os.fspath(named) if named is not None else os.environ.get("REGROOM_CONFIG")
    if name:
        return None if name == "none" else Path(name).absolute()
    try:
        start = Path.cwd()
    except FileNotFoundError:
        # The working folder has been removed, and its settings with it.
        return None
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "regroom.toml"):
            return folder / "regroom.toml"
    return None


def is_set(variable: str) -> bool:
    """Reads a switch in the environment as the command does."""
    return os.environ.get(variable, "").lower() not in OFF


def count(name: str, value: object, least: int = 1) -> int:
    """Checks an argument that must be a whole number."""
    if type(value) is not int or value < least:
        raise ArgumentError(f"{name} must be a whole number{' above 0' if least else ''}, not {value!r}")
    return value


def text(name: str, value: object) -> str:
    """Checks an argument that goes into the command line as it is."""
    if not isinstance(value, str) or "\0" in value:
        raise ArgumentError(f"{name} must be a string, not {value!r}")
    return value


def one_of(name: str, value: object, choices: Sequence[str]) -> str:
    """Checks an argument that must be one of a few words."""
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def block_text(name: str, block: Block) -> str:
    """Spells a block as the command takes it."""
    sizes = block if isinstance(block, (tuple, list)) and 1 <= len(block) <= 3 else [block]
    return ",".join(str(count(name, size)) for size in sizes)


def launch_options(
    gpu: str | None, function: str | None, block: Block | None, dynamic_shared: int | None, ptxas_flags: Sequence[str]
) -> list[str]:
    """Returns the options that say which kernels are meant, and how they are assembled and launched."""
    if not isinstance(ptxas_flags, (list, tuple)):
        raise ArgumentError(f"ptxas_flags must be a list of strings, not {ptxas_flags!r}")
    if gpu is not None and not (isinstance(gpu, str) and gpu.startswith(("sm_", "gfx"))):
        raise ArgumentError(f"gpu must be a name such as 'sm_80', not {gpu!r}")
    values = {
        "mcpu": gpu,
        "function": None if function is None else text("function", function),
        "block": None if block is None else block_text("block", block),
        "dynamic-shared": None if dynamic_shared is None else count("dynamic_shared", dynamic_shared, least=0),
        "ptxas-flags": shlex.join(text("a flag", flag) for flag in ptxas_flags) or None,
    }
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def goal_options(open_goals: Sequence[str], max_regs: int | None, blocks_per_sm: int | None) -> list[str]:
    """Returns the one option that names the goal, without its dashes, or none. An open goal names no figure."""
    goals = list(open_goals)
    if max_regs is not None:
        goals.append(f"max-regs={count('max_regs', max_regs)}")
    if blocks_per_sm is not None:
        goals.append(f"blocks-per-sm={count('blocks_per_sm', blocks_per_sm)}")
    if len(goals) > 1:
        raise ArgumentError(f"give only one goal, not {' and '.join(goals).replace('-', '_')}")
    return goals


def run(
    arguments: Sequence[str],
    *,
    folder: Path | None = None,
    names: Mapping[str, str] | None = None,
    has_answered: Path | None = None,
) -> str:
    """Runs the command in `folder`, and returns its messages. There, each key of `names` is replaced by its value.

    An exit code other than 0 is an error, unless the file `has_answered` was written all the same.
    """
    # The command looks for NVIDIA's tools among the packages on this path. The two switches are passed as options.
    packages = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    environment = {**os.environ, "PYTHONPATH": packages, "REGROOM_STRICT": "0", "REGROOM_VERBOSE": "0"}
    # A relative path means the same in `folder` as here. A program's name alone is looked for on PATH.
    for variable in ("REGROOM_CACHE", "REGROOM_PTXAS", "REGROOM_NVDISASM"):
        path = environment.get(variable, "")
        if os.sep in path or (variable == "REGROOM_CACHE" and path not in ("", "none")):
            environment[variable] = os.path.abspath(path)
    command = [str(find_executable()), *arguments]
    try:
        finished = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"cannot run the `regroom` command: {error}") from error

    log = os.fsdecode(finished.stderr).strip()
    for temporary, name in (names or {}).items():
        log = log.replace(temporary, name)
    if finished.returncode != 0 and not (has_answered and has_answered.exists()):
        message = log.removeprefix("regroom: ") or f"the command ended with code {finished.returncode}"
        raise _ERROR_OF_EXIT_CODE.get(finished.returncode, ToolError)(message)
    return log
