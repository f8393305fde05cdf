"""`aliquot fs`: GNU's file tools, in parallel, on paths, vfolders and fsspec URLs.

They are timed against tools that start at once, so on plain paths they load neither typer nor
pydantic, which would take longer than searching a hundred thousand files.
"""
