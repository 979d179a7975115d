"""One module for each suite that has a chart, whose `draw(record)` gives the figure."""
