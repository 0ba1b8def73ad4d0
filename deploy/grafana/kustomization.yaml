configMapGenerator:
  - name: grafana-datasources
    files: [provisioning/datasources/prometheus.yaml]
  - name: grafana-providers
    files: [provisioning/dashboards/limner.yaml]
  - name: grafana-dashboards
    files: [dashboards/cost.json, dashboards/latency.json, dashboards/pools.json]
