"""Scoring detections, whichever detector made them. Nothing here needs TensorFlow."""
