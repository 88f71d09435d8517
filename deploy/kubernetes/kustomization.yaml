# kubectl create secret generic tollbridge --from-literal admin-token="$(openssl rand -hex 32)"
# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - services.yaml
  - disruption-budget.yaml
  - service-monitor.yaml  # needs the Prometheus Operator

images:
  - name: tollbridge
    newName: tollbridge  # where you have pushed it
    newTag: 0.1.0

configMapGenerator:
  - name: tollbridge
    files: [config.yaml]  # and the scripts that it names

# With a hash in its name, each change to the config would replace the pods and end their sessions.
generatorOptions:
  disableNameSuffixHash: true
