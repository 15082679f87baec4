# A service that Sherpa keeps near 70% of its CPU reservation.
job "shop" {
  group "web" {
    count = 2

    # A policy belongs in the group's meta, not the job's or a task's.
    meta {
      sherpa_enabled               = "true"
      sherpa_min_count             = "2"
      sherpa_max_count             = "20"
      sherpa_target_cpu_percentage = "70"
    }

    network {
      port "http" {
        to = 80
      }
    }

    task "server" {
      driver = "docker"

      config {
        image = "nginx:stable"
        ports = ["http"]
      }

      # Utilisation is measured against these.
      resources {
        cpu    = 200
        memory = 128
      }
    }
  }
}
