# What Sherpa needs for node pools, beside nomad-acl.hcl. Give its token both policies.
#   nomad acl policy apply sherpa-pools config/nomad-acl-pools.hcl

# Nomad hides work in other namespaces without a word, so a token that can't see them all removes no node.
namespace "*" {
  capabilities = ["list-jobs", "read-job"]
}

# To drain and purge. Nomad can't limit this to one pool.
node {
  policy = "write"
}

# To spare the node whose agent Sherpa talks to. If that is a client that won't say which, no node is removed.
agent {
  policy = "read"
}
