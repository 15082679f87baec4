# What Sherpa needs to dispatch parameterized jobs, beside nomad-acl.hcl. Give its token both policies.
#   nomad acl policy apply sherpa-dispatch config/nomad-acl-dispatch.hcl

# Repeat the block for each namespace in which jobs may be dispatched.
namespace "default" {
  capabilities = ["list-jobs", "read-job", "dispatch-job"]
}
