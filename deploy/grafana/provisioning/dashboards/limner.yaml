apiVersion: 1
providers:
  - name: limner
    folder: Limner
    type: file
    options: {path: /etc/grafana/dashboards}
