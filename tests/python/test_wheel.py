"""Tests of the command in the wheel, which is built without LLVM's library.

`tools/test-wheel` runs them in a fresh virtual environment, with NVIDIA's tools and a host compiler on PATH.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    # regroom would find Debian's llc by its path, so it is pointed at one that does not exist.
    environment = {**os.environ, "REGROOM_CACHE": "none", "REGROOM_LLC": "/no/such/llc"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


class WheelTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def output_of(self, *command: str | Path) -> str:
        finished = run(*command)
        self.assertEqual(finished.returncode, 0, finished.stdout + finished.stderr)
        return finished.stdout

    def test_the_command_is_installed_and_links_no_llvm(self) -> None:
        command = Path(sys.prefix) / "bin" / "regroom"
        self.assertEqual(shutil.which("regroom"), str(command))
        self.assertEqual(self.output_of(command, "--version"), f"regroom {importlib.metadata.version('regroom')}\n")
        libraries = self.output_of("ldd", command)
        self.assertIn("libc.so", libraries)
        self.assertNotIn("LLVM", libraries)

    def test_the_doctor_does_not_ask_for_llc(self) -> None:
        self.assertRegex(self.output_of("regroom", "doctor"), "libLLVM +none;.*\nllc +none;.*\nptxas .* at ")

    def test_the_package_is_imported_without_triton(self) -> None:
        self.output_of(sys.executable, "-I", "-c", "from regroom import RegroomError, RegroomWarning")

    def test_ir_is_refused_for_want_of_the_feature(self) -> None:
        text = EXAMPLES / "saxpy.ll"
        mir = min((ROOT / "mir-fixtures").rglob("*.mir"))
        # The first bytes make it bitcode, and nothing here can read any further.
        bitcode = self.folder / "kernel.bc"
        bitcode.write_bytes(b"BC\xc0\xde" + bytes(60))
        output = self.folder / "out.ptx"

        for file in (text, bitcode, mir):
            commands = [["analyze"], ["diff", str(file)], ["compile", "-o", str(output)]]
            if file != mir:
                commands.append(["check"])
            for arguments in commands:
                with self.subTest(file=file.name, command=arguments[0]):
                    finished = run("regroom", *arguments, file)
                    self.assertEqual((finished.returncode, finished.stdout), (3, ""), finished.stderr)
                    self.assertIn("built without the Cargo feature `llvm`", finished.stderr)
                    self.assertFalse(output.exists())

    def test_a_cmake_project_changes_through_the_launcher(self) -> None:
        figures = []
        for name, launcher in (("plain", ""), ("wrapped", "regroom;wrap;--regroom-strict")):
            # The build folder is inside the project, so that the launcher finds the settings by itself.
            project = shutil.copytree(EXAMPLES, self.folder / name) / "launcher"
            build = project / "build"
            self.output_of("cmake", "-S", project, "-B", build, f"-DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}")
            self.output_of("cmake", "--build", build)
            listing = self.output_of("cuobjdump", "-res-usage", build / "libpolynomial.a")
            figures.append({key: int(value) for key, value in re.findall(r"([A-Z]+):(\d+)", listing)})

        plain, wrapped = figures
        self.assertGreater(plain["REG"], 48)
        self.assertLessEqual(wrapped["REG"], 48)
        self.assertGreater(wrapped["SHARED"], plain["SHARED"])
        self.assertEqual(wrapped["STACK"], 0)


if __name__ == "__main__":
    unittest.main()
