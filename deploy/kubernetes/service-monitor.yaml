apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tollbridge
  labels:
    app.kubernetes.io/name: tollbridge
spec:
  # The alert rules expect the job to be `tollbridge`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: tollbridge
      app.kubernetes.io/component: admin
  endpoints:
    - {port: admin, interval: 15s}
