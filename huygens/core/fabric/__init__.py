"""A coordinator's work on the fabric: it joins the hosts' traces, and finds the link or switch at fault."""
