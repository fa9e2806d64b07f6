"""Prints OpenCL source embedded in libclblast: the shortest string that holds each marker.

usage: clblast.py LIB MARKER...
"""

import sys
from pathlib import Path

strings = [text for text in Path(sys.argv[1]).read_bytes().split(b"\0") if len(text) > 1500 and text.isascii()]
for marker in sys.argv[2:]:
    print(min((text for text in strings if marker.encode() in text), key=len).decode())
