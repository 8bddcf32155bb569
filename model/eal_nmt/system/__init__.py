"""Devices, files, progress and the process itself."""
