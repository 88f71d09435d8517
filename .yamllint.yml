extends: default
rules:
  document-start: disable
  line-length: disable
  truthy: {check-keys: false}
