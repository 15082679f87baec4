# What Sherpa needs to dispatch parameterized jobs, beside nomad-acl.hcl. Give its token both policies.
#   nomad acl policy apply sherpa-dispatch config/nomad-acl-dispatch.hcl

# Repeat the block for each namespace in which jobs may be dispatched. Nomad uses only the closest match for a
# namespace, so this block would replace a rule for "*". That is why it repeats scale-job.
namespace "default" {
  capabilities = ["list-jobs", "read-job", "scale-job", "dispatch-job"]
}
