"""Services: keeping their replicas, and sharing requests among those."""
