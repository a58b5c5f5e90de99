"""The viewer: a local server, its page, and the same page as one file."""
