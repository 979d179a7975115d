"""One module for each suite, whose `run(options)` yields rows as they are measured."""
