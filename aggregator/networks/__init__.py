"""Torch definitions of the backbones and tails, from which the graphs that devices run are exported."""
