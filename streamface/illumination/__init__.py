"""DL-IN: illumination normalisation with coupled dictionaries (Zhang 2014, chapter 5)."""
