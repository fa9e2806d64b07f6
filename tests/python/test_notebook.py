"""Executes a notebook in a real IPython kernel, and opens its output in Chromium."""

import html
import inspect
import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
import urllib.parse
from pathlib import Path
from typing import Any

import jupyter_client
import kernels
import nbclient
import nbformat
from common import TritonTest

SETUP = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})
import nogpu, regroom, triton, triton.language as tl
nogpu.use(90)
half, single = nogpu.Tensor(tl.float16), nogpu.Tensor(tl.float32)
"""
MARKUP = '# </script></iframe>"<b>bold</b>'
HELPER = "@triton.jit\ndef product(a, b):\n    return a * b\n"
KERNEL = inspect.getsource(kernels.layer_norm_backward.fn).replace("db += dy\n", f"db += dy  {MARKUP}\n")
KERNEL = KERNEL.replace("= w * dy", "= product(w, dy)")
ASK = """
compiled = layer_norm_backward[(1,)](*[half] * 4, *[single] * 4, 4096, 16384, 32, BLOCK=16384, num_warps=16)
regroom.analyze(compiled, trials=False)
"""
TEMPORARY = r"ipykernel|\d{6}\.py|regroom-\w{8}"

#: The frame is sandboxed, so it has to tell the notebook what it shows.
PROBE = """<script>
document.querySelector(".spills [role=option]").click();
const bold = [...document.querySelectorAll("b")].filter((element) => element.textContent === "bold").length;
parent.postMessage({text: document.body.innerText, bold}, "*");
</script>"""
LISTENER = """<pre id="seen"></pre><script>
addEventListener("message", (event) => { seen.textContent = encodeURIComponent(JSON.stringify(event.data)); });
</script>"""


class NotebookTest(TritonTest):
    def last_output(self, *cells: str) -> Any:
        os.environ["IPYTHONDIR"] = os.environ["JUPYTER_RUNTIME_DIR"] = str(self.folder / "jupyter")
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        # The sockets are files, and their paths must be short.
        with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
            manager = jupyter_client.AsyncKernelManager(transport="ipc", ip=f"{sockets}/kernel")
            nbclient.NotebookClient(notebook, manager, timeout=300).execute(cleanup_kc=True)
        return notebook.cells[-1].outputs[-1].data

    def shown_in_browser(self, output: str) -> Any:
        page = self.folder / "notebook.html"
        page.write_text(LISTENER + output.replace('"></iframe>', f'{html.escape(PROBE)}"></iframe>'), encoding="utf-8")
        quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
        flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet), "--window-size=1400,1000"]
        flags += [f"--user-data-dir={self.folder / 'browser'}", "--virtual-time-budget=10000"]
        # Chromium does not start as root with its sandbox.
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        # Its launcher is a script, which needs the usual programs.
        environment = {**os.environ, "PATH": os.defpath}
        command = [shutil.which("chromium") or "chromium", *flags, "--dump-dom", page.as_uri()]
        document = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
        return json.loads(urllib.parse.unquote(re.findall(r'<pre id="seen">(.*?)</pre>', document)[0]))

    def test_the_page_has_the_cells_source_and_no_temporary_path(self) -> None:
        # The second notebook gets its kernel from Triton's cache, which names a cell of the first.
        of_code = "[str(regroom.analyze(compiled.asm[kind], trials=False)) for kind in ('ptx', 'cubin')]"
        texts = self.last_output(SETUP, HELPER, KERNEL, ASK, of_code)["text/plain"]
        self.assertIn("Cell In[2]:3", texts)
        self.assertNotRegex(texts, TEMPORARY)
        output = self.last_output(SETUP, f"{HELPER}\n# So is this.", f"{KERNEL}\n# This is another cell now.", ASK)
        self.assertEqual(len(list((self.folder / "cache").glob("*/*.cubin"))), 1)

        for view in (output["text/plain"], output["text/html"]):
            self.assertIn("Cell In[3]", view)
            self.assertNotRegex(view, TEMPORARY)
        shown = self.shown_in_browser(output["text/html"])
        for part in ("layer_norm_backward[BLOCK=16384, num_warps=16]", "Cell In[3]:", "bytes of spills", MARKUP):
            self.assertIn(part, shown["text"])
        self.assertEqual(shown["bold"], 0)


if __name__ == "__main__":
    unittest.main()
