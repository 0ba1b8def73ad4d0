"""Checking and converting images. All of it is synchronous; `header` and `rules` load no Pillow."""
