channels: [conda-forge]
dependencies:
  - python=3.11
  - nodejs=22 # Only to build the sidebar.
  - pip
