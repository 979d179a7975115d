"""The operations. Each has a folder of its own, and a row here."""

from tessreduce._runtime.table import register

from . import interpolate, tessellate

register(tessellate.OPERATION, interpolate.OPERATION)
