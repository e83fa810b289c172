"""`xpu-extender uncordon`."""

from extender.cli.cordon import cordon_command

command = cordon_command(False, "Open a cordoned device to new pods again.")
