"""Captioning files and whole folders: finding photos, resumable results, sidecars and Ray."""
