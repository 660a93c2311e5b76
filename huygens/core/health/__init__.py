"""What every host does for failure detection: it watches its links, and follows the judge."""
