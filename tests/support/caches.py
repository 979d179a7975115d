"""The library's caches of calls."""

from tessreduce._backends.budget import BUDGET

forget_calls = BUDGET.clear
