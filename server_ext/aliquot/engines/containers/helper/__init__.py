"""What runs in a node's helper container, for as long as a controller is attached to it."""
