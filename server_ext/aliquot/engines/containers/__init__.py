"""What the Docker and Kubernetes engines share: helpers on nodes, and the lines to them."""
