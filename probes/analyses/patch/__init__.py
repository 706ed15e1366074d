"""`analysis=patch`: where in a model an interchange of vectors changes what it predicts."""
