"""Prints the OpenCL source that sasmodels itself would hand to the driver.

usage: sas.py SITE MODEL float32|float64
"""

import importlib
import os
import sys

sys.path.insert(0, sys.argv[1])
os.environ["SAS_OPENCL"] = "none"
numpy, core, generate = map(importlib.import_module, ["numpy", "sasmodels.core", "sasmodels.generate"])
source = generate.make_source(core.load_model_info(sys.argv[2]))["opencl"]
print(generate.convert_type(source, numpy.dtype(sys.argv[3])))
