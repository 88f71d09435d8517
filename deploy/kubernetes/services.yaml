apiVersion: v1
kind: Service
metadata:
  name: tollbridge
  labels:
    app.kubernetes.io/name: tollbridge
spec:
  type: LoadBalancer
  # Keeps the players' addresses, which bans and limits go by.
  externalTrafficPolicy: Local
  # A session lives in one pod, so a client that resumes has to reach that pod again.
  sessionAffinity: ClientIP
  selector:
    app.kubernetes.io/name: tollbridge
  ports:
    - {name: ws, port: 8348, targetPort: ws}
    - {name: udp, port: 7777, targetPort: udp, protocol: UDP}
---
apiVersion: v1
kind: Service
metadata:
  name: tollbridge-admin
  labels:
    app.kubernetes.io/name: tollbridge
    app.kubernetes.io/component: admin
spec:
  # Headless, since each pod has its own sessions and metrics. One that drains still has them.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tollbridge
  ports:
    - {name: admin, port: 9560, targetPort: admin}
