"""Whole jobs, as the command line and the Python API both run them."""
