# Chart values that turn on what is off by default, for `helm lint`.
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
image: {pullSecrets: [registry]}
tls: {certManager: {enabled: true, issuerRef: {name: ca, kind: ClusterIssuer}}}
networkPolicy: {enabled: true, agents: [{namespaceSelector: {}}]}
priorityClassName: system-cluster-critical
