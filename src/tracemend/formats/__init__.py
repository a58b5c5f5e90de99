"""One module per producer: all that we know of its names, ranks and quirks."""
