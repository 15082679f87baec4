# Runs two Sherpa servers on Nomad, with their state and the leader's lease in Nomad's variables.
#   docker build -t registry.example.com/sherpa:1 . && docker push registry.example.com/sherpa:1
#   nomad acl policy apply -namespace default -job sherpa sherpa config/sherpa-job-acl.hcl
#   nomad job run -var image=registry.example.com/sherpa:1 config/sherpa.nomad.hcl
variable "image" {
  type    = string
  default = "sherpa:local"
}

variable "namespaces" {
  description = "Those to watch, such as ops,shop or ops,*. The state is kept in the first."
  type        = string
  default     = "$${NOMAD_NAMESPACE}" # the job's own
}

variable "api_auth" {
  description = "With nomad, the API and the UI take callers' own Nomad tokens. That needs ACLs."
  type        = string
  default     = "sherpa"
}

variable "api_protect_reads" {
  description = "With false, anyone who can reach the port may read, whatever Nomad would show them."
  type        = string
  default     = ""
}

job "sherpa" {
  group "server" {
    count = 2

    spread {
      attribute = "${node.unique.id}"
    }

    network {
      port "http" {}
    }

    service {
      name     = "sherpa"
      port     = "http"
      provider = "nomad"

      check {
        type     = "http"
        path     = "/v1/system/health"
        interval = "15s"
        timeout  = "5s"
      }
    }

    task "sherpa" {
      driver = "docker"

      # Time to finish a scale call and hand over the lead.
      kill_timeout = "30s"
      kill_signal  = "SIGTERM"

      config {
        image = var.image
        # The host's network, so that the address that Nomad advertises for the port is the server's own.
        network_mode = "host"
      }

      # The task's own identity is its token, and the socket needs no certificate, even under mutual TLS.
      identity {
        file = true
      }

      env {
        NOMAD_ADDR                    = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        NOMAD_TOKEN_FILE              = "${NOMAD_SECRETS_DIR}/nomad_token"
        NOMAD_NAMESPACE               = var.namespaces
        SHERPA_STORAGE_NOMAD_ENABLED  = "true"
        SHERPA_BIND_ADDR              = "0.0.0.0"
        SHERPA_BIND_PORT              = "${NOMAD_PORT_http}"
        SHERPA_CLUSTER_ADVERTISE_ADDR = "http://${NOMAD_ADDR_http}"
        SHERPA_API_AUTH               = var.api_auth
        SHERPA_API_PROTECT_READS      = var.api_protect_reads
        SHERPA_UI                     = "true"
      }

      # Optional. Without api_auth=nomad, other machines need this to write, and under ACLs or mutual TLS,
      # to read. Once it is set, every caller must send it:
      #   nomad var put nomad/jobs/sherpa api_token=…
      template {
        destination = "secrets/api.env"
        env         = true
        data        = <<-EOT
          {{ if nomadVarExists "nomad/jobs/sherpa" }}{{ with nomadVar "nomad/jobs/sherpa" }}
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
