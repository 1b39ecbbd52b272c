"""Model files, downloads and inference sessions. `weights/` holds the shipped models."""
