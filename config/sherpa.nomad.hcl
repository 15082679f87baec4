# Runs two Sherpa servers on Nomad, with state and the leader's lock in Consul.
#   docker build -t registry.example.com/sherpa:1 . && docker push registry.example.com/sherpa:1
#   nomad var put nomad/jobs/sherpa nomad_token=… consul_token=… api_token=…
#   nomad job run -var image=registry.example.com/sherpa:1 config/sherpa.nomad.hcl
variable "image" {
  type    = string
  default = "sherpa:local"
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

      # Time to finish a scale call and release the lock.
      kill_timeout = "30s"
      kill_signal  = "SIGTERM"

      config {
        image = var.image
        # The host's network, so that the local Nomad and Consul agents are on loopback.
        network_mode = "host"
      }

      # Nomad sets NOMAD_NAMESPACE to this job's namespace, so that is the one that Sherpa watches.
      env {
        NOMAD_ADDR                    = "http://127.0.0.1:4646"
        CONSUL_HTTP_ADDR              = "http://127.0.0.1:8500"
        SHERPA_STORAGE_CONSUL_ENABLED = "true"
        SHERPA_BIND_ADDR              = "0.0.0.0"
        SHERPA_BIND_PORT              = "${NOMAD_PORT_http}"
        SHERPA_CLUSTER_ADVERTISE_ADDR = "http://${NOMAD_ADDR_http}"
        SHERPA_UI                     = "true"
      }

      template {
        destination = "secrets/tokens.env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/sherpa" }}
          NOMAD_TOKEN={{ .nomad_token }}
          CONSUL_HTTP_TOKEN={{ .consul_token }}
          SHERPA_API_TOKEN={{ .api_token }}
          {{ end }}
        EOT
      }

      resources {
        cpu    = 500
        memory = 256
      }
    }
  }
}
