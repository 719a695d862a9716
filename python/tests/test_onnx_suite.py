"""ONNX's own operator tests. Each is right, or refused as unsupported."""

import warnings

from onnx_cases import onnx

import ferrodnn.onnx

DRAWS_RANDOM_NUMBERS = ("bernoulli", "training_dropout", "random")


def arrays(values):
    return [onnx.numpy_helper.to_array(it) if isinstance(it, onnx.TensorProto) else it for it in values]


def test_none_is_wrong_and_few_are_refused(device):
    from onnx.backend.test.loader import load_model_tests
    from onnx.backend.test.runner import Runner

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [
            it for it in load_model_tests(kind="node") if not any(word in it.name for word in DRAWS_RANDOM_NUMBERS)
        ]
    refused, wrong = [], {}
    for case in cases:
        try:
            for inputs, outputs in case.data_sets:
                got = ferrodnn.onnx.prepare(case.model, device).run(arrays(inputs))
                Runner.assert_similar_outputs(arrays(outputs), list(got), case.rtol, case.atol)
        except ferrodnn.UnsupportedError:
            refused.append(case.name)
        except (AssertionError, ferrodnn.Error) as cause:
            wrong[case.name] = str(cause)
    assert wrong == {}
    assert len(cases) - len(refused) >= 1968, refused
