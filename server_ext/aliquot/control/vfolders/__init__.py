"""The controller's side of vfolders. It alone holds the stores' credentials, and talks to them."""
