"""Who is in the mesh, who probes whom, and which coordinator leads."""
