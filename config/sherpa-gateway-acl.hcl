# What a gateway needs, to follow allocations by itself. Repeat the block for each watched namespace.
# If the servers run with --api-auth=nomad, add scale-job: a gateway's reports make them scale.
namespace "default" {
  capabilities = ["read-job"]
}
