"""Models with random weights. Each is called with its inputs and the `Operations` to use."""
