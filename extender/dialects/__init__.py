"""One module per device plugin: its annotations to and from the device model."""
