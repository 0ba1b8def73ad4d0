apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: {name: WORKER}
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 5
  cooldownPeriod: 300
  # While demand cannot be read, one worker keeps the jobs moving.
  fallback: {failureThreshold: 3, replicas: 1}
  triggers:
    - type: metrics-api
      metricType: AverageValue
      authenticationRef: {name: metrics}
      metadata:
        url: http://gateways.NAMESPACE.svc:8700/metrics/demand?pool=POOL
        authMode: bearer
        valueLocation: demand
        # Slots in each worker. It becomes --concurrency too.
        targetValue: "256"
