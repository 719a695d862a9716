"""Loading and running models, and what bad files and inputs get."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from onnx_cases import check, floats, load, onnx, oracle, parse

import ferrodnn.onnx
from ferrodnn import InvalidError, UnsupportedError

WEIGHTS = floats(64, 8)


@pytest.fixture
def linear():
    return parse("(float[batch, 64] x) => (float[batch, ?] y) { y = MatMul(x, w) }", w=WEIGHTS)


def test_ports_are_as_declared(linear):
    linear.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [64, 8]))
    model = load(linear)
    assert model.inputs == [ferrodnn.onnx.Port(name="x", dtype="float32", shape=("batch", 64))]
    assert model.outputs == [ferrodnn.onnx.Port(name="y", dtype="float32", shape=("batch", None))]


def test_threads_share_a_model_at_many_sizes(linear, device):
    model, inputs = load(linear, device), [floats(rows % 23, 64) for rows in range(100)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(lambda x: model.run({"x": x}), inputs)):
            numpy.testing.assert_allclose(outputs["y"], x @ WEIGHTS, atol=1e-4)


def test_arrays_may_lie_in_any_way(linear):
    model, x = load(linear), floats(3, 64)
    unaligned = numpy.frombuffer(b"\0" + x.tobytes(), "float32", offset=1).reshape(3, 64)
    for given in [x.T.copy().T, x.astype(">f4"), x.tolist(), unaligned]:
        numpy.testing.assert_allclose(model.run({"x": given})["y"], x @ WEIGHTS, atol=1e-4)


def test_models_of_one_form_keep_their_own_weights():
    for weights in floats(8, 64, 64):
        model = load(parse("(float[20, 64] x) => (float[] y) { y = MatMul(x, w) }", w=weights))
        numpy.testing.assert_allclose(model.run({"x": numpy.eye(20, 64, dtype="float32")})["y"], weights[:20])


def test_outputs_that_are_inputs_weights_or_each_other():
    body = "a = Identity(w) b = Neg(x) c = Identity(b) s = Shape(x)"
    model = parse(f"(float[n] x) => (float[] x, float[] a, float[] b, float[] c, int64[] s) {{ {body} }}", w=floats(5))
    check(model, [floats(3)], [floats(4)])


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({}, r'"x": float32 \[batch, 64\] is not given'),
        ({"x": floats(2, 63)}, r"is given float32 \[2, 63\]"),
        ({"x": floats(2, 64, dtype="float64")}, "is given float64"),
        ({"x": numpy.array(["a"])}, "is given str"),
        ({"x": floats(2, 64), "z": floats(1)}, r'no input "z"; the model has \["x"\]'),
    ],
)
def test_wrong_inputs_are_named(linear, inputs, message):
    with pytest.raises(InvalidError, match=message):
        load(linear).run(inputs)


def test_a_fraction_is_no_integer():
    with pytest.raises(InvalidError, match="is given float64"):
        load(parse("(int64[1] x) => (int64[1] y) { y = Neg(x) }")).run({"x": [0.5]})


def test_the_backend_interface(linear):
    x = floats(2, 64)
    for given in [x, [x], {"x": x}]:
        outputs = ferrodnn.onnx.run_model(linear, given)
        assert outputs["y"] is outputs[0]
        numpy.testing.assert_allclose(outputs[0], x @ WEIGHTS, atol=1e-4)
    [y] = ferrodnn.onnx.run_node(onnx.helper.make_node("Less", ["a", "b"], ["y"]), [x, -x])
    assert numpy.array_equal(y, x < 0)
    assert ferrodnn.onnx.supports_device("CPU") and not ferrodnn.onnx.supports_device("CUDA:99")
    assert ferrodnn.onnx.is_compatible(linear)
    assert not ferrodnn.onnx.is_compatible(parse("(float[2] x) => (int64[] y) { y = NonZero(x) }"))


FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def test_functions_take_attributes_defaults_and_optional_inputs():
    model = parse(f"""(float[n] x) => (float[] y) {{ a = local.Twice<slope=0.5>(x) y = local.Twice(a, limit) }}
        {FUNCTION} Twice<slope: float = 0.25>(x, limit) => (y) {{
            a = local.Once<alpha: float = @slope>(x) y = Clip(a, limit) }}
        {FUNCTION} Once<alpha>(x) => (y) {{ y = LeakyRelu<alpha: float = @alpha>(x) }}""", limit=numpy.float32(-1))  # fmt: skip
    assert load(model).run({"x": [-16, -4, 3]})["y"].tolist() == [-1, -0.5, 3]


def test_one_refusal_lists_all_that_is_unsupported():
    model = parse(f"""(float[2] x, bool c, string[1] text) => (float[] y) {{ a = NonZero(x) b = local.Inner(x)
        y = If<then_branch = t () => (float[] d) {{ d = Det(x) }}, else_branch = e () => (float[] u) {{ u = local.Gone(x) }}>(c) }}
        {FUNCTION} Inner(x) => (y) {{ y = Unique(x) }}""")
    with pytest.raises(UnsupportedError, match=r'Det, NonZero, Unique, local.Gone; input "text": the type string'):
        load(model)


def test_unknown_attributes_are_refused_at_load():
    model = parse(f"""(float[2] x) => (float[] y) {{ a = Relu<alpha=0.5>(x) y = local.Inner(a) }}
        {FUNCTION} Inner(x) => (y) {{ y = Elu<alpha=0.5, novel=1>(x) }}""")
    with pytest.raises(UnsupportedError, match='attribute "alpha" of Relu is not supported; .* "novel" of Elu'):
        load(model)


def test_the_attributes_of_the_specification_are_known():
    model, forms = parse("() => () {}"), {}
    for opset in range(7, 30):
        names = {it.name for it in onnx.defs.get_all_schemas() if onnx.defs.has(it.name, opset, "")}
        forms |= {(name, opset): onnx.defs.get_schema(name, opset).attributes for name in names}
    for (name, _), attributes in forms.items():
        model.graph.node.append(onnx.helper.make_node(name, [], [], **dict.fromkeys(attributes, 0)))
    with pytest.raises(UnsupportedError) as refusal:
        load(model)
    unknown = re.findall(r'attribute "(\w+)" of (\w+)', str(refusal.value))
    of_constants = [(name, "Constant") for name in ("sparse_value", "value_string", "value_strings")]
    assert unknown == [("directions", "Scan"), *of_constants]


ENDLESS = """t = Constant<value = bool {1}>() y = Loop<body = b (int64 i, bool c, float[] s) => (bool d, float[] n) {
    d = Identity(c) n = Neg(s) }>("", t, x)"""
DOUBLING = " ".join(f"{FUNCTION} F{n}(x) => (y) {{ a = local.F{n + 1}(x) y = local.F{n + 1}(a) }}" for n in range(30))


@pytest.mark.parametrize(
    "text, error, message",
    [
        ("{ y = Relu(x, x) }", UnsupportedError, "its input 1 is not supported"),
        ("{ y = Relu(a) a = Relu(y) }", InvalidError, 'nothing before it defines "a"'),
        ("{ y = Add(x, three) }", InvalidError, r"\[2\] and \[3\] do not broadcast"),
        ("{ y = Softmax<axis=1>(x) }", InvalidError, "no axis 1"),
        ("{ y = Shape(x) }", InvalidError, "turns out to be int64"),
        ("{ y = ConstantOfShape(huge) }", InvalidError, "more than 2.48 elements"),
        ("{ y = ConstantOfShape(nine) }", UnsupportedError, "rank 9; the limit is 8"),
        (f"{{ {ENDLESS} }}", UnsupportedError, "the limit is 16384"),
        (f"{{ y = local.F(x) }} {FUNCTION} F(x) => (y) {{ y = local.F(x) }}", UnsupportedError, "limit of 32"),
        (
            f"{{ y = local.F0(x) }} {DOUBLING} {FUNCTION} F30(x) => (y) {{ y = Identity(x) }}",
            UnsupportedError,
            "expands to more than the limit",
        ),
    ],
    ids=lambda it: it[:24] if isinstance(it, str) else "",
)
def test_bad_nodes_are_named(text, error, message):
    model = parse(f"(float[2] x) => (float[] y) {text}", three=floats(3), huge=[2**30, 2**30], nine=[1] * 9)
    with pytest.raises(error, match=message):
        load(model).run({"x": floats(2)})


def test_a_shape_cannot_depend_on_a_large_input():
    body = "a = ArgMax(x) y = ConstantOfShape(a)"
    with pytest.raises(UnsupportedError, match='depends on the values of input "x"'):
        load(parse(f"(float[5000] x) => (float[] y) {{ {body} }}")).run({"x": floats(5000)})


def test_every_cut_of_a_file_is_refused():
    whole = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=floats(2))
    del whole.opset_import[1:]
    for length in range(whole.ByteSize()):
        with pytest.raises(InvalidError, match="cut off"):
            ferrodnn.onnx.load(whole.SerializeToString()[:length])


def test_files_past_the_limits(linear, tmp_path):
    with pytest.raises(InvalidError, match="limit of 4194304 strings"):
        ferrodnn.onnx.load(b"\x42\x00" * 5_000_000)
    with (tmp_path / "large.onnx").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(InvalidError, match="limit of 2 GiB"):
        ferrodnn.onnx.load(tmp_path / "large.onnx")
    linear.opset_import[0].version = 30
    with pytest.raises(UnsupportedError, match="opset 30"):
        load(linear)
    linear.graph.initializer[0].dims[0] = 2**40
    with pytest.raises(InvalidError, match='initializer "w": it has 2048 bytes'):
        load(linear)


def with_external_weights(model, folder, location, offset=0):
    folder.mkdir(exist_ok=True)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset, WEIGHTS.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_at_any_offset(linear, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/weights").write_bytes(b"odd" + WEIGHTS.tobytes())
    model, x = ferrodnn.onnx.load(with_external_weights(linear, tmp_path, "sub/weights", 3)), floats(9, 64)
    numpy.testing.assert_allclose(model.run({"x": x})["y"], x @ WEIGHTS, atol=1e-4)
    with pytest.raises(InvalidError, match="has no folder"):
        load(linear)
    del model
    (tmp_path / "sub/weights").write_bytes(WEIGHTS.tobytes())
    with pytest.raises(InvalidError, match="ends before 2048 bytes from offset 3"):
        ferrodnn.onnx.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("location", ["../weights", "ABSOLUTE", "link", "up/weights"])
def test_external_data_cannot_leave_the_folder(linear, tmp_path, location):
    (tmp_path / "weights").write_bytes(WEIGHTS.tobytes())
    path = with_external_weights(linear, tmp_path / "model", location.replace("ABSOLUTE", str(tmp_path / "weights")))
    (tmp_path / "model/link").symlink_to(tmp_path / "weights")
    (tmp_path / "model/up").symlink_to(tmp_path)
    with pytest.raises(InvalidError, match="outside the model's folder"):
        ferrodnn.onnx.load(path)


def test_a_hub_s_cache_links_both_files_into_one_folder(linear, tmp_path):
    with_external_weights(linear, tmp_path / "blobs", "model.data")
    (tmp_path / "blobs/1234").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/model.onnx")
    (tmp_path / "snapshot/model.data").symlink_to("../blobs/1234")
    y = ferrodnn.onnx.load(tmp_path / "snapshot/model.onnx").run({"x": numpy.eye(64, dtype="float32")})["y"]
    assert numpy.array_equal(y, WEIGHTS)


def test_minilm_matches_onnx_runtime(device):
    hub = pytest.importorskip("huggingface_hub")
    try:
        paths = [hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{it}.onnx") for it in ("", "_quantized")]
    except OSError as cause:
        pytest.skip(f"the model cannot be downloaded: {cause}")
    ours, theirs = (
        [ferrodnn.onnx.load(path, device) for path in paths],
        [oracle(path, "ORT_ENABLE_EXTENDED") for path in paths],
    )
    for batch, tokens in [(2, 24), (3, 17), (1, 9)]:
        ids = numpy.random.default_rng(0).integers(1000, 30000, (batch, tokens))
        mask = (numpy.arange(tokens) < numpy.linspace(tokens, 5, batch)[:, None]).astype("int64")
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        (exact, rounded), [[expected], [rival]] = (
            [model.run(feed)["last_hidden_state"] for model in ours],
            [session.run(None, feed) for session in theirs],
        )
        numpy.testing.assert_allclose(exact, expected, atol=5e-5)
        # One code that rounds the other way changes many after it, so two quantized runs agree only this far.
        assert numpy.linalg.norm(rounded - rival) < numpy.linalg.norm(rival - expected)
    assert ours[0].explain(feed).count("attention:") == 6
