"""The orchestrator: picks the executor and drives the passes over the data."""
