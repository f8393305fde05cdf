"""A small C library that makes many system calls for one call from Python."""
