"""Use over time: recording it, showing it, and advising from it."""
