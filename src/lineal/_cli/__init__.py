"""The `lineal` command."""
