"""The events: their schema, publisher and subscriber."""
