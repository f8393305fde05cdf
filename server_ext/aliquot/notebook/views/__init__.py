"""Live views in a notebook's output, made of ipywidgets."""
