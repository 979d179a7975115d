"""The two StyleGAN gradients, with and without `batch_dims`. Uses a GPU if CuPy finds one."""

import numpy as np

import tessreduce

try:
    import cupy as xp

    xp.cuda.runtime.getDeviceCount()
except (ImportError, RuntimeError):
    xp = np

batch, channels = 2, 512

# A style vector is tiled over the output channels and the 3 x 3 taps of a convolution's weights.
grad = xp.ones((batch, 512 * channels, 3, 3), xp.float32)
style_grad = tessreduce.backward(grad, (batch, channels, 1, 1))
assert style_grad.shape == (batch, channels, 1, 1)
assert (style_grad == 512 * 9).all()

# With batch_dims, src_dims describes one sample, as LBANN's dims do.
assert (tessreduce.backward(grad, (channels, 1, 1), batch_dims=1) == style_grad).all()
print(tessreduce.plan(grad, (channels, 1, 1), batch_dims=1))

# A bias is tiled over an image. Each sample may have its own, or all may share one.
grad = xp.ones((batch, channels, 64, 64), xp.float32)
own = tessreduce.backward(grad, (channels, 1, 1), batch_dims=1)
shared = tessreduce.backward(grad, (channels, 1, 1))
assert own.shape == (batch, channels, 1, 1)
assert shared.shape == (channels, 1, 1)
assert (own == 64 * 64).all()
assert (shared == batch * 64 * 64).all()
