# Workers that finish their job before Sherpa scales them in. See docs/graceful-scale-in.md.
#
#   cd config && nomad job run drain-worker.nomad.hcl

variable "queue_dir" {
  description = "The queue's folder. All workers must see the same one."
  default     = "/tmp/drain-worker"
}

variable "python" {
  description = "Python 3.10 or newer, on the client"
  default     = "python3"
}

job "drain-worker" {
  group "worker" {
    count = 3

    meta {
      sherpa_enabled   = "true"
      sherpa_min_count = "1"
      sherpa_max_count = "10"

      # Your own metric. Count the jobs in hand as well as the waiting ones, or busy workers look unneeded.
      sherpa_target_query       = "sum(jobs_waiting) + sum(jobs_running)"
      sherpa_target_query_value = "1"

      sherpa_drain_port    = "drain"
      sherpa_drain_timeout = "30m" # longer than the longest job
    }

    network {
      port "drain" {}
    }

    task "worker" {
      driver = "raw_exec"

      config {
        command = var.python
        args    = ["${NOMAD_TASK_DIR}/drain-worker.py"]
      }

      template {
        data        = file("drain-worker.py")
        destination = "local/drain-worker.py"
      }

      env {
        QUEUE_DIR = var.queue_dir
      }

      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
