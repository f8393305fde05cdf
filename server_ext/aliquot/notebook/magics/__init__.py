"""What `%load_ext aliquot` adds to IPython."""
