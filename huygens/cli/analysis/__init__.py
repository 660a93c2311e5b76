"""The commands that read histories, logs and captures."""
