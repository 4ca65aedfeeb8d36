"""The ensemble methods: their table, their schedules, their adapters and `agriuq.adapt`."""
