"""A notebook's ranks: the session that holds them, and running cells there."""
