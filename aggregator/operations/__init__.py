"""What an operator does to a project. Commands, API and dashboard share it, and it works beside a running server."""
