"""The captioner as PyTorch modules: encoders, their fusion, decoders and the search step."""
