resources: [../../prometheus, ../../grafana, prometheus.yaml, grafana.yaml]
