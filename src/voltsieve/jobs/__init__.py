"""Whole jobs, from files to files, as the front ends run them."""
