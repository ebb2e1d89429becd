"""The process and its machine: devices, threads, progress, logging and optional packages."""
