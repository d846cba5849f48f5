"""The CUDA driver: finding the GPU (`driver`), its streams and graphs (`device`), and tensors on it (`buffer`)."""
