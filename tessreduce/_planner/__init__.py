"""Pure functions of integers, from a problem to a plan. Nothing here imports a GPU library."""
