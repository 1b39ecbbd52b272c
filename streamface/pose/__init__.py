"""Head pose: Euler angles, Okada's linear and piecewise linear models, and the estimator."""
