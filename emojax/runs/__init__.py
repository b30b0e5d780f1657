"""The run directory: its settings, schedule, corpus statistics and checkpoints, and the model that they define."""
