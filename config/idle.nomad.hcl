# A service to practise on, which has no policy and reserves far more than it uses. See docs/how-to/right-size.md.

variable "name" {
  description = "The job's ID"
  default     = "idle"
}

job "idle" {
  id   = var.name
  name = var.name

  group "web" {
    count = 1

    update {
      health_check     = "task_states"
      min_healthy_time = "1s"
    }

    task "app" {
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["-c", "import signal; signal.pause()"]
      }

      resources {
        cpu    = 500
        memory = 256
      }
    }
  }
}
