"""`teach`: a model's own names for a user's things, from example photos or from the words alone."""
