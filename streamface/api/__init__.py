"""The Python interface, which `streamface` exports."""
