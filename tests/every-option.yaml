# Chart values that turn on what is off by default, for `helm lint`.
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
image: {pullSecrets: [registry], digest: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
tls: {certManager: {enabled: true, issuerRef: {name: ca, kind: ClusterIssuer}}}
networkPolicy: {enabled: true, agents: [{namespaceSelector: {}}]}
priorityClassName: system-cluster-critical
logLevel: debug
health: {conditions: {KernelReady: null, GpuPcieWatch: true, example.com/FabricReady: "False"}}
affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]}}}
topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}]
hostNetwork: true
ports: {webhook: 9450, http: 8090}
commonLabels: {team: platform}
podLabels: {team: servers, app.kubernetes.io/name: ignored}
podAnnotations: {sidecar.istio.io/inject: "true"}
extraArgs: [--yield-after=1m]
extraEnv: [{name: TZ, value: UTC}]
