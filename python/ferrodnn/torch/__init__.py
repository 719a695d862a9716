"""`torch.compile(model, backend="ferrodnn")`, for inference and training.

The largest possible subgraphs run in ferrodnn and the rest stays in PyTorch; `reports` says which nodes and why.
`options={"freeze": True}` packs the weights once for inference, and again whenever they change.
"""

from . import _requirement  # noqa: F401
from ._backend import backend
from ._report import Report, clear_reports, reports

__all__ = ["Report", "backend", "clear_reports", "reports"]
