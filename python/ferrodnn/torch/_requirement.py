"""Refuses a PyTorch that is too old, before an import of one of its internals fails with no hint of why."""

import torch

OLDEST = "2.11"

# Builds from source are numbered as previews of their release.
if torch.__version__ < f"{OLDEST}.dev0":
    raise ImportError(f"ferrodnn's backend needs PyTorch {OLDEST} or later, but this is {torch.__version__}")
