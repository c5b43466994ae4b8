# Restores shard 0 of the Broker `shop` from standard input. docs/backup.md has the steps.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-shop-shard-0-0
  # As the StatefulSet would have labelled it.
  labels:
    app.kubernetes.io/name: tminus
    app.kubernetes.io/managed-by: tminus-operator
    app.kubernetes.io/instance: shop
    tminus.dev/shard: "0"
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: restore
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: restore
      image: localhost/tminus:0.2.0
      args: [restore, "-", --data-dir, /data]
      stdin: true
      stdinOnce: true
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: data-shop-shard-0-0}
