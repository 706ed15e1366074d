"""What a model is given to read: test items, the user's texts, and generated sentences."""
