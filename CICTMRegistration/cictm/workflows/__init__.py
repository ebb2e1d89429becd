"""One module or package for each command and its Python form."""
