configMapGenerator:
  - name: prometheus
    files: [prometheus.yml, alerts.yml]
