"""The PyTorch back ends, which need the checkpoint as well as the bundle."""
