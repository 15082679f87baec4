# A web service that sleeps until a request comes. See docs/how-to/sleeping-service.md.
job "wiki" {
  group "web" {
    count = 1

    network {
      port "http" {}
    }

    meta {
      sherpa_enabled    = "true"
      sherpa_min_count  = "0"
      sherpa_http_host  = "wiki.example.com"
      sherpa_http_port  = "http"
      sherpa_idle_after = "15s"
    }

    update {
      health_check     = "task_states"
      min_healthy_time = "1s"
    }

    task "app" {
      driver = "raw_exec"

      config {
        command = "python3"
        args = [
          "-m", "http.server", "${NOMAD_PORT_http}",
          "--bind", "${NOMAD_IP_http}",
          "--directory", "${NOMAD_TASK_DIR}",
        ]
      }

      template {
        destination = "local/index.html"
        data        = "The wiki is awake.\n"
      }

      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
