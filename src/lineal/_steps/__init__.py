"""Steps from one problem to another, one to a file."""
