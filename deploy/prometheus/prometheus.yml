global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: limner
    authorization:
      credentials_file: /run/secrets/metrics_token
    # In Compose and in Kubernetes this name has an address for each gateway, ready or not.
    dns_sd_configs:
      - {names: [gateways], type: A, port: 8700}
