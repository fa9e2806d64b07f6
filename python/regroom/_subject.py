"""What `regroom analyze` is run on, and the names by which the user knows its files."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from . import _cells


@dataclass
class Subject:
    path: str
    #: The command runs here, so that it calls a temporary file by its name alone.
    folder: Path | None = None
    function: str | None = None
    options: list[str] = field(default_factory=list)
    #: What to call each source file whose own name would tell the user nothing.
    names: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of_file(folder: Path, name: str, contents: bytes) -> "Subject":
        (folder / name).write_bytes(contents)
        _cells.write_those_in(contents, folder)
        return Subject(name, folder)

    def renamed(self, report: str) -> str:
        """Puts those names into a report, and the cells'. They need no escaping, but what they replace may."""
        names = {**_cells.names(), **self.names}
        # A report leaves out the folders of a long path.
        names |= {os.path.basename(path): name for path, name in names.items()}
        for path in sorted(names, key=len, reverse=True):
            in_json = json.dumps(path, ensure_ascii=False)[1:-1]
            for spelling in (path, in_json, in_json.replace("<", "\\u003c")):
                if spelling in report:
                    report = re.sub(rf"(?<![/\d]){re.escape(spelling)}", names[path], report)
        return _cells.ANY_CELL.sub("an earlier cell", report) if "ipykernel_" in report else report
