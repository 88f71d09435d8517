apiVersion: apps/v1
kind: Deployment
metadata:
  name: tollbridge
  labels:
    app.kubernetes.io/name: tollbridge
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: tollbridge
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tollbridge
    spec:
      # More than `drain_delay` and `drain` in config.yaml, with time to finish the captures.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      # Services would otherwise add variables that start with TOLLBRIDGE_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tollbridge
      containers:
        - name: tollbridge
          image: tollbridge
          args: [run, --log-format, json]
          env:
            - {name: TOLLBRIDGE_CONFIG, value: /etc/tollbridge/config.yaml}
            - {name: TOLLBRIDGE_ADMIN, value: "0.0.0.0:9560"}
            - name: TOLLBRIDGE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: tollbridge, key: admin-token}
          ports:
            - {name: ws, containerPort: 8348}
            - {name: udp, containerPort: 7777, protocol: UDP}
            - {name: admin, containerPort: 9560}
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            timeoutSeconds: 2
            failureThreshold: 60
          # Not /readyz, which fails at SIGTERM: kube-proxy drops the UDP flows of a pod whose readiness
          # probe fails. A pod that is terminating is taken out of the Service without the probe.
          readinessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          # No limit on CPU, since players feel throttling as lag.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder: a file that is mounted by subPath is never updated.
            - {name: config, mountPath: /etc/tollbridge, readOnly: true}
            - {name: state, mountPath: /var/lib/tollbridge}
      volumes:
        - name: config
          configMap: {name: tollbridge}
        - name: state
          emptyDir: {}
