"""Runs inside training, on Python 3.12 or later, with torch and the standard library alone.

`helper` is the publisher process, which runs on Python 3.15 with Tracemend's dependencies.
"""
