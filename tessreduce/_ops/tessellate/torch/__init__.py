"""What only PyTorch does for tessellation."""
