"""Bytes to event columns and faults: sources, the scanner, and mending of damaged text."""
