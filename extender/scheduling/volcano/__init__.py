"""The same decisions, asked for in Volcano's way: one node at a time, with no bind."""
