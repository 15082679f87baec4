"""A node pool that has no instances, for tests that only need a pool to be there."""

FIT = 'strategy "fit" {}'
FIXED_AT_ZERO = 'strategy "fixed-value" { value = 0 }'
_POOL = """
scaling "workers" {
  enabled = true
  min     = 0
  max     = 3
  policy {
    evaluation_interval = "1s"
    check "size" {
      %s
    }
    target "command" {
      command    = "%s"
      node_class = "none-of-ours"
    }
  }
}
"""


def folder_with_a_pool(parent, strategy=FIT, first=""):
    """Returns a policy folder with the pool `workers`. Its provider runs `first` before it answers."""
    program = parent / "provider"
    program.write_text(f"""#!/bin/sh\n{first}\necho '{{"desired": 0, "instances": []}}'\n""")
    program.chmod(0o755)
    folder = parent / "policies"
    folder.mkdir()
    (folder / "workers.hcl").write_text(_POOL % (strategy, program))
    return folder
