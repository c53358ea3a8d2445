"""What a device does for its own home: guesses, questions and the personal head. No round reads any of it."""
