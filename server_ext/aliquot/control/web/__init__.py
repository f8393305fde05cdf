"""What apps and services share: speaking HTTP to a member."""
