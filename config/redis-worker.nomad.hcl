# Workers that scale from zero on a Redis list. See docs/how-to/queue-worker.md.

variable "redis_url" {
  description = "The address of Redis, as the workers reach it"
  default     = "redis://127.0.0.1:6379"
}

variable "python" {
  description = "Python 3.10 or newer on the client, with the package redis"
  default     = "python3"
}

job "redis-worker" {
  group "worker" {
    count = 0

    meta {
      sherpa_enabled             = "true"
      sherpa_min_count           = "0"
      sherpa_max_count           = "3"
      sherpa_target_query_source = "redis"
      sherpa_target_query        = "jobs + jobs:working"
      sherpa_target_query_value  = "4"
      sherpa_drain_port          = "drain"
      sherpa_warmup              = "1s"
      sherpa_scale_in_delay      = "5s"
    }

    network {
      port "drain" {}
    }

    update {
      health_check     = "task_states"
      min_healthy_time = "1s"
    }

    task "worker" {
      driver = "raw_exec"

      config {
        command = var.python
        args    = ["${NOMAD_TASK_DIR}/redis-worker.py"]
      }

      template {
        data        = file("redis-worker.py")
        destination = "local/redis-worker.py"
      }

      template {
        data        = file("drain-worker.py")
        destination = "local/drain_worker.py"
      }

      env {
        REDIS_URL = var.redis_url
      }

      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
