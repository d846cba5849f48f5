"""Finding photos by a description or by another photo, with an index that is kept in the user's cache."""
