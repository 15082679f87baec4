# The least that Sherpa needs. It can change counts, and can't submit or stop a job.
#   nomad acl policy apply sherpa config/nomad-acl.hcl
# Repeat the block for each namespace that it watches, or name "*" for all of them.
namespace "default" {
  capabilities = ["list-jobs", "read-job", "scale-job"]
}

# To know the clients on which Docker's CPU figures are wrong.
node {
  policy = "read"
}
