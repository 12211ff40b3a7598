"""Printed tables, plots and the web page."""
