"""Building TensorRT engines: what to build (`plan`), adding it to a bundle (`engines`), and the builder (`worker`)."""
