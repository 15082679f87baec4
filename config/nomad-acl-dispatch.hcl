# Attach this as well for the parameterized jobs that Sherpa dispatches.
namespace "default" {
  capabilities = ["list-jobs", "read-job", "dispatch-job"]
}
