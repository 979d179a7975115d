"""The public functions by name, which is all that a traced graph can hold of one."""

from .checks import BACKWARD, FORWARD, LAYERS
from .resizing import PAD, REPEAT, TILE

FUNCTIONS = {each.name: each for each in (BACKWARD, FORWARD, *LAYERS, PAD, REPEAT, TILE)}
