"""Face recognition in three steps: `crop_sampler`, `embedding` and `identification`.

`recognizer` connects the last two for one source. The other modules hold the matchers and the
gallery.
"""
