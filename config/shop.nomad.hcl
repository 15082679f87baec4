# A service to practise on, which Sherpa scales on CPU. See docs/how-to/scale-on-cpu.md.
#
# Its allocations share a load that you set, in percent of one allocation's reservation:
#   nomad var put -force nomad/jobs/shop load=260
job "shop" {
  group "web" {
    count = 1

    meta {
      sherpa_enabled               = "true"
      sherpa_min_count             = "1"
      sherpa_max_count             = "6"
      sherpa_target_cpu_percentage = "70"
      sherpa_warmup                = "12s"
      sherpa_scale_in_delay        = "10s"
    }

    update {
      health_check     = "task_states"
      min_healthy_time = "1s"
    }

    # The allocations count each other by this.
    service {
      name     = "shop"
      provider = "nomad"
    }

    task "app" {
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["${NOMAD_TASK_DIR}/shop.py", "${attr.cpu.totalcompute}", "${attr.cpu.numcores}"]
      }

      resources {
        cpu    = 500
        memory = 64
      }

      template {
        destination = "local/load"
        change_mode = "noop"
        data        = <<-EOF
          {{ if nomadVarExists "nomad/jobs/shop" }}{{ with nomadVar "nomad/jobs/shop" }}{{ .load }}{{ end }}
          {{ else }}40{{ end }}
          {{ len (nomadService "shop") }}
        EOF

        wait {
          min = "1s"
          max = "2s"
        }
      }

      template {
        destination = "local/shop.py"
        data        = <<-EOF
          """Keeps a core busy for this allocation's share of the load."""
          import os, pathlib, sys, time

          core_mhz = int(sys.argv[1]) / int(sys.argv[2])
          reserved_cores = int(os.environ["NOMAD_CPU_LIMIT"]) / core_mhz
          last = time.monotonic()
          while True:
              time.sleep(0.2)
              percent, allocations = pathlib.Path(__file__).with_name("load").read_text().split()
              share = float(percent.rstrip("%")) / 100 / max(int(allocations), 1)
              now = time.monotonic()
              busy_until = time.process_time() + min(now - last, 1) * share * reserved_cores
              last = now
              while time.process_time() < busy_until:
                  pass
        EOF
      }
    }
  }
}
