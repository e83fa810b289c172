"""The xpu-extender command."""
