"""The operations, each in a folder of its own."""
