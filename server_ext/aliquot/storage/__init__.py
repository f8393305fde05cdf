"""Folders of files, wherever they are kept, behind one interface. Every call here blocks."""
