# The operator's image. The defaults are the names that `make images` gives.
image:
  repository: localhost/tminus-operator
  tag: "" # empty: the chart's appVersion
  pullPolicy: IfNotPresent

# The image of each Broker that sets no spec.image. Changing it rolls those Brokers.
brokerImage:
  repository: localhost/tminus
  tag: "" # empty: the chart's appVersion

# error, warn, info, debug or trace
logLevel: info

# The rest applies to the operator's own pod.
imagePullSecrets: []
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 128Mi}
nodeSelector: {}
tolerations: []
