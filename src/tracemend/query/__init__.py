"""The run as aligned SQL tables."""
