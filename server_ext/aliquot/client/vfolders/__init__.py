"""Vfolders from Python: managing them, and their files as the file system `vfolder://`."""
