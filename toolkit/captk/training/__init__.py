"""Training a decoder on cached encoder features."""
