"""The files that `huygens install` puts on a host. The rest of this directory is for people to copy."""
