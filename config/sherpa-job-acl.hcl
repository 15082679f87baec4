# The least that the job in sherpa.nomad.hcl needs. Attached to the job, it takes no token:
#   nomad acl policy apply -namespace default -job sherpa sherpa config/sherpa-job-acl.hcl
# Name the first namespace that it watches. For each further one, add the namespace block of nomad-acl.hcl.
namespace "default" {
  capabilities = ["list-jobs", "read-job", "scale-job"]

  variables {
    path "sherpa/*" {
      capabilities = ["write", "read", "list", "destroy"]
    }
  }
}

# To know the clients on which Docker's CPU figures are wrong.
node {
  policy = "read"
}
