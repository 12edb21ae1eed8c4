"""Downloads, archives and the package index."""
