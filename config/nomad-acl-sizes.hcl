# What Sherpa needs to apply sizes, beside nomad-acl.hcl. Give its token both policies. Advice needs none of it.
#   nomad acl policy apply sherpa-sizes config/nomad-acl-sizes.hcl

# Nomad changes a size only by taking the whole job again, so this lets the token run and stop any job there.
# Repeat the block for each namespace in which sizes may be applied.
namespace "default" {
  capabilities = ["list-jobs", "read-job", "scale-job", "submit-job"]
}

# To know whether the cluster oversubscribes memory, for advice on memory_max. It can be given by itself.
operator {
  policy = "read"
}

# Nomad asks for the rights to a job's volumes each time that the job is submitted. For a host volume:
#   host_volume "data" { policy = "write" }
# For a CSI volume, add csi-mount-volume to the namespace's capabilities, and:
#   plugin { policy = "read" }
