"""Writes the models of ONNX's own operator tests to a folder, as a first corpus."""

import sys
import warnings
from pathlib import Path

from onnx.backend.test.loader import load_model_tests

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
for case in load_model_tests(kind="node"):
    if case.model.ByteSize() < 2048:
        (folder / case.name).write_bytes(case.model.SerializeToString())
