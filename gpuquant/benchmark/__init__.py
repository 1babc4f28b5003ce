"""Times operations beside a copy and any other way to do the same work."""
