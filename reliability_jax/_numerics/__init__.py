"""Input checks, linear algebra, root finding and chunked maps. Not public."""
