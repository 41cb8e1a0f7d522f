"""The rqiqn command: argument handling only."""
