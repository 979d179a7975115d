"""The other ways to compute a tessellation's gradient."""
