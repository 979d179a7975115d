"""What is timed: our calls and layers, and their rivals in `peers/`."""
