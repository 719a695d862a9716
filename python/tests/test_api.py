"""The Python API on NumPy arrays."""

import ctypes
import doctest
import gc
import operator
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import numpy
import pytest

import ferrodnn
from ferrodnn import Graph, InvalidError

A, B = numpy.arange(6, dtype="float32").reshape(2, 3), numpy.ones((2, 3), "float32")


def difference(**options):
    graph = Graph(**options)
    a, b = graph.tensor_like(A, name="a"), graph.tensor_like(B, uid=7)
    return graph, a, b, graph.output(graph.pointwise("sub", a, b, name="<minus>"), name="c")


def test_the_example_in_the_docstring():
    assert doctest.testmod(ferrodnn) == (0, 6)


def test_the_examples_in_the_manual():
    pytest.importorskip("torch")
    examples = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.DOTALL)
    assert len(examples) == 3
    for example in examples:
        exec(example, {})  # noqa: S102


def test_arrays_are_found_by_tensor_uid_or_name_and_never_copied():
    graph, a, _, c = difference()
    plan, given = graph.build(), numpy.zeros((2, 3), "float32")
    outputs = plan.execute({"a": A, 7: B})
    assert outputs[c] is outputs["c"] is outputs[c.uid] and list(outputs) == [c.uid]
    assert plan.execute({a: A, 7: B, c: given})[c] is given
    assert c in outputs and "c" in outputs and a not in outputs and outputs.get(c) is outputs[c]
    assert numpy.array_equal(outputs[c], A - B) and numpy.array_equal(given, A - B)
    assert (plan.inputs[0], plan.outputs, plan.engine, plan.kernels[0].nodes) == (a, [c], "cpu", ["<minus>"])


def test_shapes_are_inferred_and_strides_honoured():
    image = numpy.arange(96, dtype="float16").reshape(1, 4, 8, 3)[:, :, ::2].transpose(0, 3, 1, 2)
    graph = Graph(numpy.float16)
    x = graph.tensor_like(image)
    y = graph.output(graph.resample_fwd(x, window=[2, 2]).y)
    assert (x.strides[1:], y.dims, y.strides, y.data_type) == ((1, 24, 6), (1, 3, 2, 2), (12, 1, 6, 3), "half")
    assert numpy.array_equal(graph.build().execute({x: image})[y], image[:, :, 1::2, 1::2])


def result_of(function, *arrays, **options):
    graph = Graph(**options)
    tensors = [graph.tensor_like(array) for array in arrays]
    result = graph.output(function(graph, *tensors))
    return graph.build().execute(dict(zip(tensors, arrays)))[result]


def total(graph, x, mode="add"):
    return graph.reduction(mode, x, y=graph.tensor([1, 1], is_virtual=True))


FINE, LONG = numpy.array([[1 + 1e-12, 1e300]]), numpy.array([[2**60 + 1, -3]])
INTS, SINGLE = numpy.array([[2**31 - 1, 2**24 + 1]], "int32"), numpy.array([[1.5, 2]], "float32")
WIDE_INTS = INTS.astype("int64")


@pytest.mark.parametrize(
    "function, arrays, expected",
    [
        (lambda g, x: g.pointwise("neg", g.pointwise("add", x, x)), [FINE], -(FINE + FINE)),
        (lambda g, x, y: g.pointwise("mul", x, y), [SINGLE, FINE], SINGLE * FINE),
        (lambda g, x: g.pointwise("mul", x, g.pointwise("sqrt", 2.0)), [FINE], FINE * numpy.sqrt(2)),
        (lambda g, x: g.view(g.pointwise("add", x, 1), shape=[2]), [LONG], LONG[0] + 1),
        (lambda g, x: g.pointwise("relu_fwd", x), [LONG], numpy.maximum(LONG, 0)),
        (lambda g, x: g.pointwise("add", x, x), [INTS], 2 * WIDE_INTS),
        (total, [INTS], WIDE_INTS.sum(keepdims=True)),
        (lambda g, a, b: g.matmul(a, b), [INTS, numpy.full((2, 1), 3, "int8")], 3 * WIDE_INTS.sum(keepdims=True)),
        (lambda g, x: total(g, x, "avg"), [INTS], INTS.mean(keepdims=True)),
        (lambda g, x: g.pointwise("div", x, 2), [INTS], INTS / 2),
        (lambda g, x: g.pointwise("add", x, 0.5), [INTS], INTS + 0.5),
        (lambda g, x, y: g.pointwise("add", x, y), [INTS, SINGLE], INTS + SINGLE),
        (lambda g, x: g.pointwise("binary_select", x, 0, x), [LONG], LONG),
        (lambda g, x, mask: g.pointwise("binary_select", x, 0, mask), [SINGLE, LONG], SINGLE),
        (lambda g, x: g.pointwise("mul", g.pointwise("add", x, 1), 0.5), [SINGLE], (SINGLE + 1) / 2),
        (lambda g, x: g.pointwise("mul", x, g.pointwise("sqrt", 4.0)), [SINGLE], 2 * SINGLE),
        (lambda g, x: g.pointwise("add", x, x), [SINGLE.astype("float16")], 2 * SINGLE),
        (lambda g, x: g.pointwise("add", x, x), [numpy.array([100], "int8")], numpy.array([200], "float32")),
    ],
)
def test_without_an_io_type_no_result_is_narrower_than_its_sources(function, arrays, expected):
    numpy.testing.assert_array_equal(result_of(function, *arrays), expected, strict=True)


def test_stated_types_are_kept():
    def types(middle_type=None, **options):
        graph = Graph(**options)
        middle = graph.pointwise("neg", graph.tensor_like(FINE))
        middle.data_type = middle_type
        return middle.data_type, graph.output(graph.pointwise("neg", middle)).data_type

    assert types() == ("double", "double")
    assert types(io_data_type="float") == ("float", "float")
    assert types(intermediate_data_type="half") == ("half", "double")
    assert types("half") == ("half", "float")


@pytest.mark.parametrize("data_type", ["float", "double"])
@pytest.mark.parametrize("intermediate_data_type", [None, "half"])
def test_attention_follows_its_data_and_not_its_lengths(data_type, intermediate_data_type):
    graph = Graph(intermediate_data_type=intermediate_data_type)
    x, lengths = graph.tensor([1, 1, 2, 4], data_type=data_type), graph.tensor([1, 1, 1, 1], data_type="int64")
    forward = graph.sdpa(x, x, x, seq_len_q=lengths, seq_len_kv=lengths, generate_stats=True)
    assert (graph.output(forward.o).data_type, forward.stats.data_type) == (data_type, data_type)


def test_wide_results_survive_saving_and_a_pickle_widens_further_nodes():
    graph = Graph()
    graph.output(graph.pointwise("neg", graph.pointwise("neg", graph.tensor_like(FINE, name="x"))), name="y")
    pickled = pickle.loads(pickle.dumps(graph))
    for copy in [Graph.from_json(graph.to_json()), Graph.from_binary(graph.to_binary()), pickled]:
        numpy.testing.assert_array_equal(copy.build().execute({"x": FINE})["y"], FINE, strict=True)
    assert pickled.output(pickled.pointwise("abs", pickled["y"])).data_type == "double"
    assert difference()[0].to_binary() == difference(io_data_type="float")[0].to_binary()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"a": A[:1]}, r'"a": it has dims \[2, 3\], but the array has \[1, 3\]'),
        ({"a": numpy.asfortranarray(A)}, r'"a": it has strides \[3, 1\], but the array has \[1, 2\]'),
        ({"a": A[::-1]}, '"a": it has strides'),
        ({"a": A.astype("float64")}, '"a": it has type float, but the array has double'),
        ({"a": A.tolist()}, '"a": a list is no DLPack array'),
        ({"a": None}, '"a" has no buffer'),
        ({"c": read_only(A)}, '"c": .*read-?only'),
        ({0: A}, "name='a'.* is given twice"),
        ({"d": A}, "'d' is not exactly one of"),
    ],
)
def test_a_wrong_array_names_its_tensor(arrays, message):
    with pytest.raises(InvalidError, match=message):
        difference()[0].build().execute({"a": A, 7: B} | arrays)


def test_mistakes_in_a_graph():
    graph, a, *_ = difference()
    with pytest.raises(InvalidError, match="the known ones are abs, add"):
        graph.pointwise("plus", a)
    with pytest.raises(InvalidError, match="from another graph"):
        Graph().pointwise("abs", a)
    with pytest.raises(TypeError, match="tensor_like"):
        graph.pointwise("abs", A)
    with pytest.raises(TypeError, match="window"):
        graph.resample_fwd(a, window="wide")
    with pytest.raises(AttributeError):
        graph.tensor([1], colour="red")
    with pytest.raises(AttributeError):
        graph.is_override_shape_enabled = True
    with pytest.raises(TypeError, match="float32"):
        graph.tensor([1], data_type=float)
    with pytest.raises(TypeError, match="positional"):
        graph.sdpa(a, a, a, 0.125)
    with pytest.raises(TypeError, match=r"such as \.y"):
        graph.output(ferrodnn._operations.ResampleFwdOutputs(a, None))
    with pytest.raises(ferrodnn.DeviceError, match="the plugin x.so cannot be loaded"):
        ferrodnn.Handle(plugins="x.so")
    assert graph.build(deselect="cpu").engine == "reference"
    assert "a" in graph and 7 in graph and a in graph and "z" not in graph and len(list(graph)) == 3
    graph.matmul(a, a)
    with pytest.raises(InvalidError, match="b needs a row for each column of a"):
        graph.build()


def test_scalars_and_constants():
    graph, weights = Graph(), numpy.eye(3, dtype="float32")
    x, w, factor = graph.tensor_like(A), graph.tensor_like(weights), graph.scalar(2.0)
    y = graph.output(graph.pointwise("mul", graph.matmul(x, w), factor))
    plan = graph.build(constants={w: weights}, knobs={"ferrodnn.winograd": 0})
    weights[:] = 0
    assert numpy.array_equal(plan.execute({x: A})[y], 2 * A)
    assert numpy.array_equal(plan.execute({factor: -1, x: A})[y], -A)
    assert plan.inputs == [x, factor]
    with pytest.raises(InvalidError, match="constants take no array"):
        plan.execute({x: A, w: weights})
    with pytest.raises(TypeError, match="with constants"):
        pickle.dumps(plan)
    defaults = {knob.name: knob.default for knob in ferrodnn.Handle().knobs(graph, "cpu")}
    assert defaults["ferrodnn.winograd"] == 1 and graph.build(knobs=defaults).engine == "cpu"


def test_graphs_and_plans_are_saved_and_pickled():
    graph, a, *_ = difference()
    copies = [Graph.from_json(graph.to_json()), Graph.from_binary(graph.to_binary()), pickle.loads(pickle.dumps(graph))]
    assert all(copy.to_json() == graph.to_json() for copy in copies)
    for plan in [copies[0].build(), pickle.loads(pickle.dumps(graph.build(engine="reference")))]:
        assert numpy.array_equal(plan.execute({"a": A, 7: B})["c"], A - B)
    copy, tensor = pickle.loads(pickle.dumps((graph, a)))
    assert tensor == copy["a"]


def test_a_pickled_plan_keeps_its_tensors():
    graph = Graph()
    b, a = graph.tensor_like(B), graph.tensor_like(A)
    c = graph.output(graph.pointwise("sub", a, b))
    saved = pickle.dumps((graph.build(), a, b, c))
    plan, a, b, c = pickle.loads(saved)
    assert numpy.array_equal(plan.execute({a: A, b: B})[c], A - B) and b"ferrodnn._" not in saved


def test_a_pickle_of_the_first_release_opens():
    plan, a, b, c = pickle.loads((Path(__file__).parent / "stored/difference.pickle").read_bytes())
    assert numpy.array_equal(plan.execute({a: A, b: B})[c], A - B) and (a.name, b.uid, c.name) == ("a", 7, "c")


def test_forgotten_sizes_are_freed_without_the_garbage_collector(request):
    graph = Graph()
    x = graph.tensor([ferrodnn.Size("rows", 2)])
    graph.output(-x)
    plan = graph.build()
    gc.collect()
    gc.disable()
    request.addfinalizer(gc.enable)
    for rows in range(2, 200):
        plan.execute({x: numpy.ones(rows, "float32")})
    assert gc.collect() < 10


def test_smaller_arrays_override_the_shapes():
    plan, result = difference(is_override_shape_enabled=True)[0].build(), numpy.zeros((1, 2), "float32")
    plan.execute({"a": A[1:, 1:], 7: B[1:, 1:], "c": result})
    assert result.tolist() == [[3, 4]]


def test_autotune(monkeypatch, tmp_path):
    monkeypatch.setenv("FERRODNN_CACHE_DIR", str(tmp_path))
    steps = []
    plan = difference()[0].autotune(progress=lambda done, total: steps.append(total - done))
    assert numpy.array_equal(plan.execute({"a": A, 7: B})["c"], A - B)
    assert steps[-1] == 0 and len(list(tmp_path.glob("tuning/*"))) == 1


def test_a_python_function_as_a_custom_operation():
    def scale(inputs, outputs, payload):
        outputs[0][...] = inputs[0] * (10 // payload[0])

    def run(payload):
        graph, a, _, c = difference()
        (scaled,) = graph.custom_op(
            "test.scale", [c], outputs=[graph.tensor([2, 3], [1, 2], is_virtual=True)], data=payload
        )
        result = graph.output(graph.pointwise("add", scaled, a))
        return graph.build().execute({a: A, 7: B})[result]

    with pytest.raises(ferrodnn.UnsupportedError, match="test.scale"):
        run(b"\2")
    ferrodnn.register("test.scale", scale)
    with pytest.raises(ferrodnn.DeviceError, match="test.scale") as failure:
        run(b"\0")
    assert isinstance(failure.value.__cause__, ZeroDivisionError)
    assert numpy.array_equal(run(b"\2"), 5 * (A - B) + A)


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "function, failure",
    [
        (lambda inputs, outputs, payload: inputs[0] * 2, ferrodnn.DeviceError),
        (lambda inputs, outputs, payload: operator.setitem(outputs, 0, inputs[0]), ferrodnn.DeviceError),
        (interrupt, KeyboardInterrupt),
    ],
)
def test_a_custom_operation_that_leaves_its_output_unfilled(function, failure):
    graph, handle = Graph(), ferrodnn.Handle()
    x = graph.tensor_like(A)
    graph.custom_op("test.unfilled", [x], outputs=[graph.tensor_like(A)])
    handle.register("test.unfilled", function)
    with pytest.raises(failure):
        graph.build(handle).execute({x: A})


def test_a_lazily_negated_tensor_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(BufferError, match="resolve_neg"):
        Graph().tensor_like(torch.tensor([1 + 2j]).conj().imag)


def test_execution_releases_the_gil():
    graph, square = Graph(), numpy.ones((100, 100), "float32")
    x = graph.tensor_like(square)
    graph.output(graph.matmul(x, x))
    plan, go, ran = graph.build(engine="reference"), threading.Event(), []
    arrays = {x: square, plan.outputs[0]: square.copy()}
    other = threading.Thread(target=lambda: go.wait() and ran.append(True))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # now the other thread runs only if this one lets go
    go.set()
    try:
        assert any(plan.execute(arrays) and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_graph_draws_itself():
    labels = list(ElementTree.fromstring(difference()[0]._repr_svg_()).itertext())
    assert {"a", "pointwise sub", "<minus>", "c", "float [2, 3]"} <= set(labels)


def test_the_package_has_the_command_the_library_and_the_header_and_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; import ferrodnn.__main__ as m; sys.exit(m.main())"
    result = subprocess.run([sys.executable, "-c", script, "schema", "header"], check=True, capture_output=True)
    assert result.stdout == Path(ferrodnn.get_include(), "hipdnn_backend.h").read_bytes()
    assert Path(ferrodnn.get_include(), "hipdnn/backend/HipdnnStatus.h").is_file()
    version = ctypes.CDLL(ferrodnn.get_library()).hipdnnVersionString_ext
    version.restype = ctypes.c_char_p
    assert version().startswith(b"0.4.0")


@pytest.mark.skipif(numpy.lib.NumpyVersion(numpy.__version__) < "2.1.0", reason="older NumPy does not flag copies")
def test_an_output_that_is_exported_as_a_copy_is_refused():
    class Copying:
        def __dlpack__(self, **options):
            return numpy.ones(3, "float32").__dlpack__(**options, copy=True)

    graph = ferrodnn.Graph()
    x = graph.tensor([3])
    y = graph.output(graph.pointwise("neg", x))
    plan = graph.build()
    assert plan.execute({x: Copying()})[y].tolist() == [-1, -1, -1]
    with pytest.raises(ferrodnn.InvalidError, match="gave a copy"):
        plan.execute({x: Copying(), y: Copying()})


def test_graphs_read_naturally():
    image, filters = numpy.ones((2, 2, 3, 3), "float32"), numpy.ones((4, 2, 3, 3), "float32")
    weights = numpy.arange(45, dtype="float32").reshape(9, 5) - 20
    graph = ferrodnn.Graph()
    x, w, m = graph.tensor([ferrodnn.Size("batch", 3), 2, 3, 3]), graph.tensor_like(filters), graph.tensor_like(weights)
    features = graph.conv_fprop(x + x, w, padding=1)
    scores = graph.pointwise("relu", graph.view(features, shape=[-1, 4, 9]) @ m)
    total = graph.output(graph.view(1 - numpy.float32(2) * -graph.reduction("add", scores, axis=1) / 4, shape=-1))
    pooled = graph.output(graph.resample_fwd(features, window=2, stride=1).y)

    outputs = graph.build().execute({x: image, w: filters, m: weights})
    plane = 4 * numpy.array([4, 6, 4, 6, 9, 6, 4, 6, 4])
    assert outputs[total].tolist() == 2 * (1 + 2 * numpy.maximum(plane @ weights, 0)).tolist()
    assert numpy.array_equal(outputs[pooled], numpy.full((2, 4, 2, 2), 36))
    stored = ferrodnn.Graph.from_json(graph.with_sizes().to_json())
    assert [node.outputs["y"].dims for node in stored.nodes if node.operation == "reduction"] == [(3, 1, 5)]
