"""Named sizes, in graphs and under `torch.compile`."""

import pickle

import numpy
import pytest

import ferrodnn


def halves_times_weights():
    rows, graph = ferrodnn.Size("rows", 4), ferrodnn.Graph()
    x, w = graph.tensor([rows, 6], name="x"), graph.tensor([3, 5], name="w")
    product = graph.matmul(graph.view(x, shape=[2 * rows, 3]), w)
    graph.output(graph.pointwise("div", product, rows + 1), name="y")
    return graph


def test_arrays_tell_the_sizes():
    weights = numpy.arange(15, dtype="float32").reshape(3, 5)
    graph = halves_times_weights()
    plan = graph.build(constants={"w": weights})
    for rows in (4, 9, 1, 300, 9):
        x = numpy.linspace(-1, 1, 6 * rows, dtype="float32").reshape(rows, 6)
        numpy.testing.assert_allclose(plan.execute({"x": x})["y"], x.reshape(-1, 3) @ weights / (rows + 1), atol=1e-5)
    assert graph.sizes == {"rows": 4} and plan.resized(rows=9) is plan.resized(rows=9)
    assert plan.resized(rows=7).kernels[0].flops == 2 * 14 * 3 * 5


def test_only_a_plain_graph_is_saved():
    graph = halves_times_weights()
    for save in (graph.to_json, graph.to_binary, graph.build().to_bytes, lambda: pickle.dumps(graph)):
        with pytest.raises(ferrodnn.UnsupportedError, match="with_sizes"):
            save()
    assert ferrodnn.Graph.from_json(graph.with_sizes(rows=7).to_json())["y"].dims == (14, 5)


def test_mistakes_with_sizes_are_named():
    graph = halves_times_weights()
    with pytest.raises(ferrodnn.InvalidError, match="rows = 0"):
        graph.build().resized(rows=0)
    with pytest.raises(ferrodnn.InvalidError, match="no size .columns."):
        graph.build().resized(columns=3)
    with pytest.raises(ferrodnn.InvalidError, match="two sizes are called 'rows'"):
        graph.tensor([ferrodnn.Size("rows", 5)])
    with pytest.raises(ferrodnn.InvalidError, match="cannot name a size"):
        graph.tensor([ferrodnn.Size("a + b", 5)])


@pytest.mark.parametrize("is_pickled", [False, True])
def test_a_cache_is_updated_where_it_lies(is_pickled):
    cache, graph = numpy.zeros((5, 2), "float32"), ferrodnn.Graph()
    old, rows, at = graph.tensor_like(cache), graph.tensor([1, 2]), graph.tensor([1, 1], data_type="int64")
    new = graph.output(graph.scatter(old, rows, [at], [0]))
    plan = graph.build(in_place={old: new})
    if is_pickled:
        plan, old, new, rows, at = pickle.loads(pickle.dumps((plan, old, new, rows, at)))
    for position in (3, 1):
        given = {old: cache, rows: numpy.full((1, 2), position, "float32"), at: numpy.array([[position]])}
        assert plan.execute(given)[new] is cache
    assert cache[:, 0].tolist() == [0, 1, 0, 3, 0] and len(plan.kernels) == 1
