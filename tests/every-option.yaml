# Chart values that turn on what is off by default, for `helm lint`.
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
