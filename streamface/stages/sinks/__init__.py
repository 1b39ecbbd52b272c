"""The output stages."""
