"""What a rank consists of, and how it is copied and restored."""
