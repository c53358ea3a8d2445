"""A device's side of a round."""
