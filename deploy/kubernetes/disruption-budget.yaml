apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tollbridge
  labels:
    app.kubernetes.io/name: tollbridge
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tollbridge
