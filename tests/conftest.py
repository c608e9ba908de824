import os
import sys
from pathlib import Path

import pytest
import torch

# Last on the path, so that it supplies `tests` and `training` but does not hide the installed packages.
sys.path.append(str(Path(__file__).parents[1]))

# Without a GPU, Triton's interpreter runs the kernels. The variable is read when they are imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"

if "PYTEST_XDIST_WORKER" in os.environ:  # Threads that share cores slow each other many times over.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
