"""Enrolling people: from photos, clips or views, into a gallery."""
