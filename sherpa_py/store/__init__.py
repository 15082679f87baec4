"""What outlives a server, in Consul or a local file, and who may write it."""
