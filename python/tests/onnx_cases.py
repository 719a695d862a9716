"""Small ONNX models from their text, and ONNX Runtime's results for them."""

import numpy
import pytest

import ferrodnn.onnx

onnx = pytest.importorskip("onnx")
RANDOM = numpy.random.default_rng(0)


def floats(*shape, dtype="float32"):
    return RANDOM.standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype="int64"):
    return RANDOM.integers(low, high, shape).astype(dtype)


def parse(text, opset=21, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]> model {text}'
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(numpy.asarray(it), name) for name, it in weights.items()
    )
    return model


def load(model, device="cpu"):
    return ferrodnn.onnx.load(model.SerializeToString(), device)


def oracle(source, level="ORT_DISABLE_ALL"):
    """By default it runs each node as it is written. If it may optimize, its sums of bytes never saturate."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(source, options)


def check(model, *cases, device="cpu", tolerance=2e-5):
    """Runs one loaded model on each list of inputs in turn. Returns the kernels of the first."""
    ours, theirs = load(model, device), oracle(model.SerializeToString())
    feeds = [dict(zip([port.name for port in ours.inputs], inputs, strict=True)) for inputs in cases]
    for feed in feeds:
        for (name, got), expected in zip(ours.run(feed).items(), theirs.run(None, feed), strict=True):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape), name
            scale = numpy.abs(expected.astype("float64")).max(initial=1) if expected.dtype.kind == "f" else 0
            numpy.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * scale, err_msg=name)
    return ours.explain(feeds[0])
