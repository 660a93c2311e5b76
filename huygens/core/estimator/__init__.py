"""Turns one link's coded pairs into an edge. The filters and the SVM are in ext/estimator."""
