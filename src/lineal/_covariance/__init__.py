"""The kinds of standard error, one to a file, and the passes over scores that they share."""
