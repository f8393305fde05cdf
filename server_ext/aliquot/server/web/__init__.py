"""Passing HTTP on, for apps and services. It needs Tornado, and nothing of Jupyter's."""
