"""Tracking sessions in MLflow, through its REST API. Nothing here imports MLflow."""
