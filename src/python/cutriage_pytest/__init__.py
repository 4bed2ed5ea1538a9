"""cutriage's pytest plugins. They use only what pytest 6 and Python 3.8 offer."""
