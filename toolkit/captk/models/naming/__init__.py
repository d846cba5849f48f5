"""Naming: SigLIP chooses among thousands of names, and the decoder builds its sentence round the one chosen."""
