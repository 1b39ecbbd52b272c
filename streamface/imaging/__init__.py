"""Image buffers, crops, alignment and the landmark scheme."""
