"""The public functions by name, which is all that a traced graph can hold of one."""

from tessreduce._ops.tessellate.copies import PAD, REPEAT, TILE
from tessreduce._ops.tessellate.functions import BACKWARD, FORWARD, LAYERS

FUNCTIONS = {each.name: each for each in (BACKWARD, FORWARD, *LAYERS, PAD, REPEAT, TILE)}
