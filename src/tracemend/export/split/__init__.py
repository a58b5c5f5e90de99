"""Cuts a run into complete traces that fit a limit."""
