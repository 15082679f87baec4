# The least that Sherpa needs. It can change counts, and can't submit or stop a job.
#   nomad acl policy apply sherpa config/nomad-acl.hcl
# Name the namespace that it watches, or "*" for all of them.
namespace "default" {
  capabilities = ["list-jobs", "read-job", "scale-job"]
}
