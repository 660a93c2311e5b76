"""The Huygens daemon. Nothing in this package is a public Python interface."""
