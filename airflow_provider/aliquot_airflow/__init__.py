"""Aliquot's provider for Apache Airflow 3.3 and newer. It uses only the public client."""
