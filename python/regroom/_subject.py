"""What `regroom analyze` is run on, and the names by which the user knows its files."""

import json
from dataclasses import dataclass, field
from pathlib import Path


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
        return Subject(name, folder)

    def renamed(self, report: str) -> str:
        """Puts those names into a report. They need no escaping in any format, but what they replace may."""
        for path, name in self.names.items():
            in_json = json.dumps(path, ensure_ascii=False)[1:-1]
            for spelling in (path, in_json, in_json.replace("<", "\\u003c")):
                report = report.replace(spelling, name)
        return report
