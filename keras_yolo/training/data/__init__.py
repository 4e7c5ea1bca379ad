"""The input pipeline: sampling, augmentation, caching and rendering."""
