"""The last stage of training, which teaches a finished decoder to speak round a name."""
