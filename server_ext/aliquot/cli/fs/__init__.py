"""`aliquot fs`: GNU's file tools, in parallel, on paths, vfolders and fsspec URLs."""

from aliquot.cli.fs.commands import app

__all__ = ["app"]
