# `make docs` builds the manual into site/. Paths in the nav are from the top of the repository.
site_name: Sherpa
site_description: An autoscaler for HashiCorp Nomad
strict: true
hooks: [docs/site.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The theme's fonts would come from another host.
  features: [navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey

plugins:
  - search:
      # So that `max_count` finds `sherpa_max_count`
      separator: '[\s\-,:=()"`/]+|sherpa_'

markdown_extensions:
  - sane_lists
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: docs/index.md
  - docs/tutorial.md
  - docs/concepts.md
  - How-tos:
      - Before you start: docs/how-to/index.md
      - docs/how-to/scale-on-cpu.md
      - docs/how-to/queue-worker.md
      - docs/how-to/sleeping-service.md
      - docs/how-to/why-no-scaling.md
      - docs/how-to/hold-scaling.md
      - docs/how-to/many-jobs.md
      - docs/how-to/right-size.md
      - docs/how-to/last-weeks-load.md
  - Reference:
      - Setting up:
          - docs/install.md
          - docs/settings.md
          - docs/high-availability.md
          - docs/storage.md
          - docs/performance.md
      - Policies:
          - docs/policies.md
          - docs/targets.md
          - docs/defaults.md
          - docs/decisions.md
          - docs/readings.md
          - docs/sources.md
          - docs/simulate.md
      - Services and workers:
          - docs/gateway.md
          - docs/gateway-reference.md
          - docs/graceful-scale-in.md
          - docs/dispatch.md
          - docs/redeploys.md
          - docs/sizes.md
      - Nodes and regions:
          - docs/pools.md
          - docs/several-pools.md
          - docs/providers.md
          - docs/lost-capacity.md
          - docs/regions.md
      - Day to day:
          - docs/operating.md
          - docs/reasons.md
          - docs/events.md
          - docs/history.md
          - docs/records.md
          - docs/monitoring.md
          - docs/api.md
      - Moving in:
          - docs/switching.md
          - docs/agent.md
          - docs/scaling-blocks.md
          - docs/migration.md
  - The project:
      - benchmarks/README.md
      - CHANGELOG.md
      - docs/architecture.md
      - docs/development.md
