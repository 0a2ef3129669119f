"""Runs work within a memory budget, on the chosen device."""
