"""Reports the health of hosts to schedulers, through the public client."""
