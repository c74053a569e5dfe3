"""The run folder, its formats and migrations, and `load`. Nothing here imports the trainer."""
