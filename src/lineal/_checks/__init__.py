"""Tests of a model's assumptions."""
