"""From a checkpoint to a device. Each file is one command."""
