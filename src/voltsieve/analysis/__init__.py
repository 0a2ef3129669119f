"""Measurements on movies: noise, motion, regions, traces, spikes and scores."""
