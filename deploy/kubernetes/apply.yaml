apiVersion: v1
kind: Service
metadata:
  name: orderly-apply
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: orderly-apply}
  ports:
    - {name: status, port: 9100}
---
# A StatefulSet, so that a pod comes back with its own identity and tables.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: orderly-apply
spec:
  serviceName: orderly-apply
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: orderly-apply}
  template:
    metadata:
      labels: {app.kubernetes.io/name: orderly-apply}
    spec:
      # Longer than --drain-timeout and a last commit.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # A Service named orderly-... would otherwise add ORDERLY_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: apply
          image: orderly
          command:
            - apply
            - --sink=postgres://shop@postgres/shop
            - --state-dir=/state
            - --listen=0.0.0.0:9100
            - --drain-timeout=25s
            - --log-format=json
          envFrom:
            - configMapRef: {name: orderly}
            - secretRef: {name: orderly-apply, optional: true}
          ports:
            - {name: status, containerPort: 9100}
          livenessProbe:
            httpGet: {path: /livez, port: status}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: orderly-apply
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: orderly-apply}
