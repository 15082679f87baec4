"""What outlives a server, in Consul, Nomad's variables or a local file, and who may write it."""
