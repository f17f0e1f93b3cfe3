# values.schema.json describes every value, and docs/reference.md lists them.
image:
  repository: hpcjob
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 500m, memory: 384Mi}
  limits: {memory: 1Gi}
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
podAnnotations: {}

portRange: 12000-12999
clusterDomain: cluster.local
logLevel: INFO

crds:
  install: true
defaultPartition:
  enabled: true
  spec: {}
flowSchema:
  enabled: true
userRoles:
  aggregate: true

labeller:
  enabled: false
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]

monitoring:
  labels: {}
  serviceMonitor: false
  alerts: false
  dashboard: false
