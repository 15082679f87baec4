# Traefik 3 in front of Sherpa's gateways, for its file provider.
# The route must not come from the sleeping job's own service tags, since those go with its allocations.
http:
  routers:
    sherpa:
      rule: HostRegexp(`^.+\.example\.com$`)
      priority: 1  # Any other router for one of these hosts wins.
      service: sherpa-gateways

  services:
    sherpa-gateways:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8080
        # Check the gateway itself. A check of a group would keep that awake.
        healthCheck:
          path: /.sherpa/health
          interval: 2s
