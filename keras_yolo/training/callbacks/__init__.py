"""Keras callbacks, one job each."""
