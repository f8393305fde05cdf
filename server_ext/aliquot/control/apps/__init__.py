"""Apps: starting them, admitting browsers, and passing their requests on."""
