"""Default values of the stages' options. Importing this module loads no third-party library."""

# A face that appears just after a search is detected within 0.3 s.
SEARCH_INTERVAL_S = 0.31
MIN_SCORE = 0.8
MAX_FACES = 1000
