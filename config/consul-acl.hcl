# The least that Sherpa needs with --storage-consul-enabled.
#   consul acl policy create -name sherpa -rules @config/consul-acl.hcl

# Its state and its lock, under --storage-consul-path.
key_prefix "sherpa/" {
  policy = "write"
}

# The leader's session. You can narrow this to the names of the Consul nodes that Sherpa talks to.
session_prefix "" {
  policy = "write"
}
