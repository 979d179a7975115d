"""For each operation, which calls are worth taking, and how to get stock's results from ours."""
