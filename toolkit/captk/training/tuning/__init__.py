"""Fine-tuning: a finished model takes on the wording of new data, and keeps what it knew."""
