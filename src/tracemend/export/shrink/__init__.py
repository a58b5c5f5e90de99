"""Fits a run into a size, giving up the least useful first."""
