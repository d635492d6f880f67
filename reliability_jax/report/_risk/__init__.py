"""The figures and excerpts of the risk studies."""
