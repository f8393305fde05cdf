"""What runs beside a notebook: the kernel provisioner, the magics and their views."""
