import os

import pytest


@pytest.fixture
def device():
    return os.environ.get("FERRODNN_DEVICE", "cpu")


@pytest.fixture
def fresh_compiler():
    import torch

    from ferrodnn.torch import clear_reports

    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    clear_reports()
