"""Writes the `details` and `values` buffers of a sasmodels kernel, at its default parameters.

usage: sas_inputs.py SITE MODEL DTYPE PREFIX
"""

import importlib
import sys
from types import SimpleNamespace

SITE, MODEL, DTYPE, PREFIX = sys.argv[1:5]
sys.path.insert(0, SITE)
core, details, direct = (importlib.import_module(f"sasmodels.{name}") for name in ("core", "details", "direct_model"))
numpy = importlib.import_module("numpy")

info = core.load_model_info(MODEL)
# A spread of 16 sizes, so that the kernels' loop over the distribution runs.
size = info.parameters.form_volume_parameters[0].name
mesh = direct.get_mesh(info, {f"{size}_pd": 0.1, f"{size}_pd_n": 16}, dim="2d")
call, values, _ = details.make_kernel_args(SimpleNamespace(info=info, dtype=numpy.dtype(DTYPE), dim="2d"), mesh)
call.buffer.tofile(f"{PREFIX}.details")
values.tofile(f"{PREFIX}.values")
