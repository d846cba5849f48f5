"""Back ends: one small interface (`base`), and one module for each runtime."""
