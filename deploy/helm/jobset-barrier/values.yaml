# One image holds the server and the agent.
image:
  repository: jobset-barrier
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# One replica leads; all serve the webhook.
replicas: 2

# text or json
logFormat: text

resources:
  requests:
    cpu: 100m
    memory: 128Mi

nodeSelector: {}
tolerations: []
priorityClassName: ""
