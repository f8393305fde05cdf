"""Lazy mounts: a version of a vfolder through FUSE, with blocks from the node's cache."""
