apiVersion: 1
providers:
  - name: tdjepa
    type: file
    options:
      path: $GF_PATHS_PROVISIONING/dashboards
