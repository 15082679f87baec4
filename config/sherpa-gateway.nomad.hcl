# Runs two gateways on Nomad, for the servers of sherpa.nomad.hcl in the same namespace.
#   nomad acl policy apply -namespace default -job sherpa-gateway sherpa-gateway config/sherpa-gateway-acl.hcl
#   nomad var put nomad/jobs/sherpa-gateway api_token=…    # the servers' own, unless they use api_auth=nomad
#   nomad job run -var image=registry.example.com/sherpa:1 config/sherpa-gateway.nomad.hcl
variable "image" {
  type    = string
  default = "sherpa:local"
}

variable "trusted_proxies" {
  description = "The networks of the proxies in front, whose X-Forwarded headers are believed."
  type        = string
  default     = "127.0.0.0/8"
}

job "sherpa-gateway" {
  group "gateway" {
    count = 2

    spread {
      attribute = "${node.unique.id}"
    }

    network {
      port "http" {}
    }

    # Point your proxy at this service.
    service {
      name     = "sherpa-gateway"
      port     = "http"
      provider = "nomad"

      check {
        type     = "http"
        path     = "/.sherpa/health"
        interval = "5s"
        timeout  = "2s"
      }
    }

    # Time for your proxy to learn that the service has gone.
    shutdown_delay = "5s"

    task "gateway" {
      driver = "docker"

      # Time to finish the requests in flight, and to say goodbye to the leader.
      kill_timeout = "30s"
      kill_signal  = "SIGTERM"

      config {
        image        = var.image
        args         = ["gateway"]
        network_mode = "host"

        # The image's own check is for a server.
        healthchecks {
          disable = true
        }
      }

      identity {
        file = true
      }

      env {
        NOMAD_ADDR       = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        NOMAD_TOKEN_FILE = "${NOMAD_SECRETS_DIR}/nomad_token"
        SHERPA_ADDR_FILE = "${NOMAD_TASK_DIR}/servers"

        SHERPA_GATEWAY_BIND_ADDR       = "0.0.0.0"
        SHERPA_GATEWAY_BIND_PORT       = "${NOMAD_PORT_http}"
        SHERPA_GATEWAY_TRUSTED_PROXIES = var.trusted_proxies
      }

      # The gateway follows this file, so it goes on serving while the servers move or are down.
      template {
        destination = "local/servers"
        change_mode = "noop"
        data        = <<-EOT
          {{ range nomadService "sherpa" }}http://{{ .Address }}:{{ .Port }}
          {{ end }}
        EOT
      }

      template {
        destination = "secrets/api.env"
        env         = true
        data        = <<-EOT
          {{ if nomadVarExists "nomad/jobs/sherpa-gateway" }}{{ with nomadVar "nomad/jobs/sherpa-gateway" }}
          SHERPA_API_TOKEN={{ .api_token }}
          {{ end }}{{ end }}
        EOT
      }

      resources {
        cpu    = 500
        memory = 256
      }
    }
  }
}
