"""Tests of `REGROOM_TRITON`, and of the hook in a program's children. They need the wheel installed, for its .pth file.

A process tells how it would build by the hash of Triton's back end, which it can do without importing regroom.
"""

import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

import regroom
from regroom.triton import disable, enable
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

TESTS = Path(__file__).resolve().parent
CAP = 64
STATE = """
def state():
    from triton.backends.compiler import GPUTarget
    from triton.compiler import make_backend
    return make_backend(GPUTarget("cuda", 80, 32)).hash().splitlines()[-1]
"""


def state() -> str:
    return str(make_backend(GPUTarget("cuda", 80, 32)).hash()).splitlines()[-1]


def state_with(**arguments: Any) -> str:
    enable(**arguments)
    try:
        return state()
    finally:
        disable()


class ChildrenTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="it's a test, too ")))
        environment = {"TRITON_CACHE_DIR": str(self.folder / "cache"), "TRITON_DEFAULT_FP_FUSION": "1"}
        environment |= {"REGROOM_CONFIG": "", "REGROOM_CACHE": "none", "REGROOM_STRICT": "0", "REGROOM_VERBOSE": "0"}
        self.enterContext(mock.patch.dict(os.environ, environment))
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.folder)
        disable()
        self.addCleanup(disable)
        self.plain = state()

    def start(self, program: str, *flags: str, folder: Path | None = None, **variables: str) -> tuple[list[str], str]:
        """Runs a program that may call `state`, and returns the lines that it prints, and its messages."""
        file = self.folder / "program.py"
        file.write_text(STATE + textwrap.dedent(program))
        finished = subprocess.run(
            [sys.executable, *flags, file],
            cwd=folder,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(finished.returncode, 0, finished.stderr)
        return finished.stdout.splitlines(), finished.stderr

    def output(self, program: str, *flags: str, folder: Path | None = None, **variables: str) -> list[str]:
        lines, messages = self.start(program, *flags, folder=folder, **variables)
        self.assertEqual(messages, "")
        return lines

    def settings(self, folder: Path, registers: int) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "regroom.toml").write_text(f"version = 1\n[[kernel]]\nmatch = '*'\nmax_regs = {registers}\n")

    def test_installing_the_wheel_changes_nothing(self) -> None:
        program = """
            import sys
            print(state(), [name for name in sys.modules if "regroom" in name])
            print([finder for finder in sys.meta_path if "regroom" in repr(finder)])
        """
        self.assertEqual(self.output(program), [f"{self.plain} []", "[]"])

    def test_the_variable_imports_nothing_before_triton_and_nothing_if_it_says_off(self) -> None:
        program = """
            import importlib.util, sys
            print(sorted({"regroom", "triton", "torch"} & set(sys.modules)))
            importlib.util.find_spec("triton")
            print(state())
            print(type(sys.modules["triton"].__spec__.loader).__name__)
        """
        self.assertEqual(self.output(program, REGROOM_TRITON="1"), ["[]", state_with(), "SourceFileLoader"])
        self.assertEqual(self.output(program, REGROOM_TRITON="Off"), ["[]", self.plain, "SourceFileLoader"])

    def test_the_variable_changes_the_kernels_of_a_program_that_knows_nothing_of_it(self) -> None:
        program = f"""
            import sys
            sys.path.append({str(TESTS)!r})
            import kernels, nogpu, triton
            nogpu.use(80)
            floats = nogpu.Tensor(triton.language.float32)
            print(kernels.moments[(1,)](floats, floats, 100, BLOCK=2048).n_regs)
        """
        self.assertGreater(int(self.output(program)[0]), CAP)
        [registers] = self.output(program, REGROOM_TRITON=f"max_regs={CAP}")
        self.assertLessEqual(int(registers), CAP)

    def test_the_variable_takes_words_as_people_type_them(self) -> None:
        cases: dict[str, dict[str, Any]] = {
            " No-Spills ": {"no_spills": True},
            "--max-regs=64, slab=static function='a,b *' strict=on": {
                "max_regs": 64,
                "slab": "static",
                "function": "a,b *",
                "strict": True,
            },
        }
        for words, arguments in cases.items():
            # Here regroom imports Triton, and not the other way round.
            lines = self.output("import regroom.triton; print(state())", REGROOM_TRITON=words)
            self.assertEqual(lines, [state_with(**arguments)], words)

    def test_a_mistyped_value_gives_one_warning_and_the_program_goes_on(self) -> None:
        program = """
            import subprocess, sys
            print(state())
            subprocess.run([sys.executable, "-c", "import triton"], check=True)
        """
        lines, messages = self.start(program, REGROOM_TRITON="no-spils")
        self.assertEqual((lines, messages.count("is ignored")), ([self.plain], 1))
        self.assertIn("REGROOM_TRITON=no-spils is ignored: `no-spils` is none of 1, auto, no_spills", messages)

        cases = {"max_regs=lots": "whole number", "function='a": "quotation", "strict,config=gone.toml": "gone.toml"}
        for words, cause in cases.items():
            lines, messages = self.start("print(state())", "-W", "error::UserWarning", REGROOM_TRITON=words)
            self.assertEqual(lines, [self.plain])
            self.assertRegex(messages, rf"\Aregroom: REGROOM_TRITON={words} is ignored: .*{cause}.*\n\Z")

    def test_a_child_in_another_folder_has_the_arguments_and_the_settings_of_its_parent(self) -> None:
        elsewhere = self.folder / "elsewhere"
        self.settings(elsewhere, 96)
        # The parent has no settings, so the child must not take those that lie where it runs.
        enable()
        self.assertEqual(self.output("print(state())", folder=elsewhere), [state()])
        self.settings(self.folder, 64)
        for pattern in ("it's, a *", "lr=1,bs=2"):
            enable(config="regroom.toml", function=pattern, slab="static")
            self.assertEqual(self.output("print(state())", folder=elsewhere), [state()])
        self.assertNotEqual(state(), self.plain)
        disable()
        self.assertEqual(self.output("print(state())"), [self.plain])

    def test_a_child_may_choose_for_itself(self) -> None:
        own = state_with(no_spills=True)
        enable(max_regs=CAP)
        program = """
            import regroom.triton
            regroom.triton.enable(no_spills=True)
            print(state())
            regroom.triton.disable()
            print(state())
        """
        self.assertEqual(self.output(program), [own, self.plain])

    def test_multiprocessing_follows_the_parent_even_without_the_pth_file(self) -> None:
        # The fork server starts before the hook is on, and each child runs the first `enable` again.
        program = """
            import multiprocessing, multiprocessing.forkserver, regroom.triton

            def tell():
                print(state(), flush=True)

            def ask(method):
                child = multiprocessing.get_context(method).Process(target=tell)
                child.start()
                child.join()

            if __name__ == "__main__":
                multiprocessing.forkserver.ensure_running()
            regroom.triton.enable(max_regs=32)
            if __name__ == "__main__":
                regroom.triton.enable(no_spills=True)
                ask("spawn")
                ask("forkserver")
                regroom.triton.disable()
                ask("forkserver")
        """
        # This is how a package is found after `pip install --target`.
        packages = os.pathsep.join([str(Path(regroom.__file__).parent.parent), *sys.path])
        enabled = state_with(no_spills=True)
        self.assertEqual(self.output(program, "-S", PYTHONPATH=packages), [enabled, enabled, self.plain])

    def test_an_isolated_child_has_the_hook(self) -> None:
        enable(max_regs=CAP)
        self.assertEqual(self.output(f"import sys; sys.path += {sys.path!r}; print(state())", "-I"), [state()])


if __name__ == "__main__":
    unittest.main()
