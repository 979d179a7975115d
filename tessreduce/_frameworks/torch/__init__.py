"""PyTorch tensors. A call passes down through those of these modules that it needs:

calls           sorts calls into plain, recorded, and all others
compiled        keeps Dynamo from looking further
fx              a node for `torch.fx.symbolic_trace`
recorded        autograd for plain memory, which replays cached programs both ways
autograd        derivatives and batching rules for every other tensor
gradients       which operators give an operator's gradients
dtensor         from DTensors to their local shards
operators       the `torch.ops.tessreduce` operators
decompositions  PyTorch's own operations in their place, where a compiler does as well with those
unbroadcast     the gradient of a broadcast operand
symbolic        extents that are dynamic, or depend on data
tensors         tensors as plain memory
stock           PyTorch's own kernels for pads and upsampling on a CPU
compat          PyTorch's private APIs

`patch` is another way in: it overrides PyTorch's own operators, and goes on at `recorded`.
"""

from .calls import FRAMEWORK as FRAMEWORK
