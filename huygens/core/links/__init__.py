"""A host's links. Each joins probing, the estimator and the detector for one neighbour."""
