"""With this folder on PYTHONPATH, every Python process has the pretend CUDA device, including those that it starts."""

import pretend_cuda

pretend_cuda.install()
