# Two shards of three replicas, with TLS and users. It needs the two Secrets, and the table in shop.yaml.
apiVersion: tminus.dev/v1alpha1
kind: Broker
metadata:
  name: production
spec:
  delayLevelConfigRef: {name: orders}
  shards: 2
  replicas: 3
  storage: {size: 50Gi}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  tls: {secretName: production-tls}
  users: {secretName: production-users}
