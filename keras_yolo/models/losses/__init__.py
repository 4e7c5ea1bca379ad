"""The loss of each head."""
