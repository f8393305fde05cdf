"""The nodes' caches, from the controller: what goes into them, and what is in use."""
