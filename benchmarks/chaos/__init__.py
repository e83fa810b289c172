"""Faults under a stream of pods, against the Helm chart as it installs."""
