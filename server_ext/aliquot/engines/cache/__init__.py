"""A node's cache of vfolders. It is the same code in the controller and in a node's helper."""
