# Run on the head, where Ray keeps a list of its nodes' metrics ports:
#   ln -s ~/.ray/auth_token cluster/monitoring/auth_token
#   prometheus --config.file=cluster/monitoring/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 10s  # as often as Ray refreshes them

scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: auth_token  # beside this file
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
