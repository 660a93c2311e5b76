"""What a coordinator does for failure detection: it weighs testimony, and writes the docket."""
