"""The drop-in: `File`, and the groups and datasets that it hands out."""
