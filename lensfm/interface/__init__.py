"""All that the rest of the program knows of a model: how it is fitted, asked and judged."""
