"""A tiled position embedding on a sequence that is sharded over the ranks.

Run it with: torchrun --standalone --nproc-per-node=2 docs/examples/sharded.py
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import tessreduce

ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
device = "cuda" if torch.cuda.device_count() >= ranks_here else "cpu"
backend = "nccl" if device == "cuda" else "gloo"
if "RANK" in os.environ:
    dist.init_process_group(backend)
else:  # started without torchrun: a group of one
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
mesh = init_device_mesh(device, (dist.get_world_size(),))

torch.manual_seed(0)
tokens, table = torch.randn(1001, 32, device=device), torch.randn(48, 32, device=device)

# The shards are uneven, and their edges fall in the middle of a tile.
x = distribute_tensor(tokens, mesh, [Shard(0)])
embedding = distribute_tensor(table, mesh, [Replicate()]).requires_grad_()

y = tessreduce.add(x, embedding, tiled_axes=0)  # sharded like x; no communication
y.square().sum().backward()
gradient = embedding.grad.full_tensor()  # one all-reduce of 48 x 32 numbers

expected = tessreduce.backward(2 * tessreduce.add(tokens, table, tiled_axes=0), table.shape)
torch.testing.assert_close(gradient, expected, rtol=1e-4, atol=1e-4)
if dist.get_rank() == 0:
    print(f"The gradient from {dist.get_world_size()} ranks equals that from one.")
dist.destroy_process_group()
