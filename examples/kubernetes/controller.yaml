# The controller, inside the cluster. Apply rights.yaml first, and set `storage_class` and `image`.
apiVersion: v1
kind: ConfigMap
metadata: {name: aliquot, namespace: aliquot}
data:
  aliquot.toml: |
    [clusters.lab]
    engine = "kubernetes"
    namespace = "aliquot-sessions"
    storage_class = "local-path"
---
apiVersion: v1
kind: Service
metadata: {name: aliquot, namespace: aliquot}
spec:
  selector: {app.kubernetes.io/name: aliquot}
  ports: [{name: http, port: 8765}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: aliquot, namespace: aliquot}
spec:
  replicas: 1 # One process owns the state. Members outlive it.
  serviceName: aliquot
  selector:
    matchLabels: {app.kubernetes.io/name: aliquot}
  template:
    metadata:
      labels: {app.kubernetes.io/name: aliquot}
    spec:
      serviceAccountName: aliquot
      enableServiceLinks: false # They would set ALIQUOT_PORT.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: aliquot
          command: [aliquot, serve, --ip, 0.0.0.0]
          env:
            - {name: ALIQUOT_HOME, value: /data}
            - {name: HOME, value: /tmp}
            - {name: USER, value: admin}
          ports: [{name: http, containerPort: 8765}]
          readinessProbe:
            httpGet: {path: /aliquot/api/v1/health, port: http}
            periodSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /data/aliquot.toml, subPath: aliquot.toml}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: aliquot}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce] # A block device or a local disk: SQLite fails on NFS.
        resources:
          requests: {storage: 50Gi}
