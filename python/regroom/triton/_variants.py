"""The builds that the autotuner chooses among, and how a configuration names one.

The name goes into a configuration's `ir_override`. That is the one free text that reaches the compiler, is part of every
key of Triton's, and survives in its stored results. Triton itself ignores a value that does not end in a stage's suffix.
"""

import functools

from .._command import build_digest, is_set
from ._rewriter import Build, Job, Rewriter

UNTOUCHED = "untouched"
#: Each variant's options. A goal suits any specialisation, as it must: the autotuner's key need not tell them apart.
_OPTIONS = {
    "auto": ["auto"],
    "no-spills": ["no-spills"],
    "step down": ["steps=-2"],
    "step 1": ["steps=1"],
    "step 1 by a cap": ["steps=1", "strategy=cap"],
    "step 2": ["steps=2"],
    "step 3": ["steps=3"],
}
#: The simpler builds come first, since the first wins a tie.
NAMES = [UNTOUCHED, *_OPTIONS]


def tag(name: str) -> str:
    """Returns the `ir_override` of a variant. Another build of regroom gives another, and so is timed afresh."""
    return f"regroom {name} {build_digest()[:8]}"


def name_in(ir_override: str | None) -> str | None:
    """Returns the variant that an `ir_override` names, if it names one."""
    first, _, rest = (ir_override or "").partition(" ")
    name = rest.rpartition(" ")[0]
    return name if first == "regroom" and name in NAMES else None


def rewriter(name: str) -> Rewriter | None:
    """Returns `None` for the untouched variant."""
    return None if name == UNTOUCHED else _rewriter(name, is_set("REGROOM_STRICT"), is_set("REGROOM_VERBOSE"))


@functools.cache
def _rewriter(name: str, strict: bool, verbose: bool) -> Rewriter:
    # A step that is out of reach is no failure. The variant is then the untouched build, and is not timed.
    return _Remembering([*_OPTIONS[name], "slab=dynamic"], None, strict=strict, verbose=verbose, warns=False)


class _Remembering(Rewriter):
    """A build is first made to see whether it differs from the others, and is then asked for again by Triton."""

    _latest: tuple[Job, Build] | None = None

    def rewrite(self, job: Job, label: str) -> Build:
        latest = self._latest
        if latest is None or latest[0] != job:
            latest = self._latest = job, super().rewrite(job, label)
        return latest[1]
