"""One question a module: a summary per rank, then a step that combines them."""
