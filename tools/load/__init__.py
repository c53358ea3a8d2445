"""One round of a large fleet, through the real `serve` and Mosquitto."""
