"""Decoding, cameras and encoding. Importing `sources` or `urls` does not load FFmpeg."""
