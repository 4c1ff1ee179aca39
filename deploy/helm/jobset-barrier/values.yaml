# One image holds the server and the agent.
image:
  repository: jobset-barrier
  # Defaults to the chart's appVersion.
  tag: ""
  # Like sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which must also be in each JobSet's namespace, for the agent.
  pullSecrets: []

# One replica leads; all serve the webhook.
replicas: 2

planner:
  # The queue and placement. Without them, as beside Kueue, the server holds and restarts gangs and has fewer rights.
  enabled: true

admission:
  # How long a JobSet may make no progress while it holds what another needs. Keep it above the
  # time that your autoscaler takes to add a node.
  yieldAfter: 5m

placement:
  # Taint claimed nodes, as well as labelling them.
  taint: true
  # Give the taint a key that Cluster Autoscaler leaves out of its node templates, in place of
  # jobset-barrier.dev/owner.
  statusTaint: true
  # Let a JobSet take domains from pods and JobSets of a lower priority.
  preempt: true
  # Ask autoscalers for nodes, with ProvisioningRequests and with placeholder pods.
  scaleUp: true
  # The most placeholder pods at a time.
  maxPlaceholders: 10000
  # The node labels by which JobSets may claim domains.
  topologyKeys:
    - cloud.google.com/gke-nodepool
    - cloud.google.com/gce-topology-block
    - cloud.google.com/gce-topology-subblock
    - eks.amazonaws.com/nodegroup
    - karpenter.sh/nodepool
    - topology.k8s.aws/network-node-layer-3
    - topology.k8s.aws/network-node-layer-4
    - topology.k8s.aws/ultraserver-id
    - kubernetes.azure.com/agentpool
    - oci.oraclecloud.com/rdma.local_block_id
    - nvidia.com/gpu.clique
    - network.topology.nvidia.com/accelerator
    - network.topology.nvidia.com/leaf
    - accelerator.topograph.run/domain
    - fabric.topograph.run/tier-0
    - topology.kubernetes.io/rack
    - node-group
    - rack
    - pool

health:
  # Node conditions, each with the status that means a bad node. Set one to null to leave it out.
  conditions:
    # EKS's node monitoring agent
    AcceleratedHardwareReady: "False"
    KernelReady: "False"
    NetworkingReady: "False"
    StorageReady: "False"
    # NVSentinel
    GpuMemWatch: "True"
    GpuNvlinkWatch: "True"
    SysLogsGPUFallenOff: "True"
    SysLogsSXIDError: "True"
    SysLogsXIDError: "True"
    # node-problem-detector
    KernelDeadlock: "True"
    ReadonlyFilesystem: "True"

# By default the server keeps a CA of its own.
tls:
  # A Secret with tls.crt, tls.key and ca.crt, for the name jobset-barrier.NAMESPACE.svc.
  secretName: ""
  # Its CA, as PEM. With this, the server needs no right to patch its webhook.
  caBundle: ""
  certManager:
    enabled: false
    # An issuer that fills in ca.crt, such as a CA issuer.
    issuerRef: {}

networkPolicy:
  enabled: false
  # Who may reach each port, as a NetworkPolicy's `from`. Empty is anyone.
  agents: []
  apiServer: []
  monitoring: []

# text or json
logFormat: text
# error, warn, info, debug or trace
logLevel: info

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to all three, for your Prometheus to select them by.
  labels: {}

# Enough for 1,000 nodes. There are no limits: a server that is killed or throttled holds up every JobSet.
resources:
  requests:
    cpu: 100m
    memory: 256Mi

nodeSelector: {}
# The taints of claimed nodes are always tolerated.
tolerations: []
# By default, the server prefers nodes that are not claimed.
affinity: {}
# By default, replicas are spread over nodes where that is possible. A constraint with no labelSelector gets the server's.
topologySpreadConstraints: []
# By default, a class of the chart's own, which no job can preempt and which preempts none.
priorityClassName: ""

# For an API server that cannot reach pods' addresses. Each replica then needs a node with these ports and 7600 free.
hostNetwork: false
ports:
  webhook: 9443
  # Probes and metrics.
  http: 8080

# On every object but the CRDs.
commonLabels: {}
podLabels: {}
podAnnotations: {}

# For the server. A flag here overrides the chart's.
extraArgs: []
extraEnv: []
