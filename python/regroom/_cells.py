"""A notebook's cells as source files.

A cell is in no file. Python knows it under a temporary path, which has the notebook's process and a hash of the cell
in it, and that path gets into a kernel's line table.
"""

import linecache
import os
import re
import sys
from pathlib import Path

#: The path of a cell in any notebook's process.
ANY_CELL = re.compile(r"""(?:/[^\s"'/<>]+)*/ipykernel_\d+/\d+\.py""")


def name_of(path: str) -> str | None:
    """Returns what IPython's tracebacks call the cell at this path, such as `Cell In[3]`."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    label = shell.compile.format_code_name(path) if shell else None
    return " ".join(label) if label else None


def names() -> dict[str, str]:
    """Returns the name of each cell of this process, by its path."""
    return {path: name for path in list(linecache.cache) if (name := name_of(path))}


def write(cell: str, folder: Path, known_as: str) -> None:
    """Puts a cell's text into `folder`, where regroom looks for a file that is not at its own path."""
    (folder / os.path.basename(known_as)).write_text("".join(linecache.getlines(cell)), encoding="utf-8")


def write_those_in(code: bytes, folder: Path) -> None:
    """Writes the cells that some PTX or a cubin names."""
    for cell in names():
        if os.fsencode(os.path.basename(cell)) in code:
            write(cell, folder, cell)
