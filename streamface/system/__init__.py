"""Operating-system resources: cores, threads, keys, directories and the terminal."""
