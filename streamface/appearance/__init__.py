"""Active Appearance Models, for user-defined landmark schemes (Zhang, chapter 3)."""
