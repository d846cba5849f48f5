"""Finding photos in files and folders, and choosing from them."""
