"""What is kept on disk, read without PyTorch: checkpoints, recipes, vocabularies, and where models are."""
