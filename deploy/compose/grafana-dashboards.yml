apiVersion: 1
providers:
  - name: Tollbridge
    folder: Tollbridge
    type: file
    options:
      path: /dashboards
