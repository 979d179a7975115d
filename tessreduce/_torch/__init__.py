"""Serves the tensors that PyTorch records, transforms, traces or shards.

A call passes down through these modules, and skips those that it does not need:

    compiled      keeps Dynamo from looking further
    calls         checks the arguments
    derivatives   autograd, forward mode and vmap
    sharded       from DTensors to their local parts
    operators     the `torch.ops.tessreduce` operators, which run on plain memory
"""
