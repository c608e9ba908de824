import os

import torch

# Without a GPU, Triton's interpreter runs the kernels. The variable is read when they are imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
