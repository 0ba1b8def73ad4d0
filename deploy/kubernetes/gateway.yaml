apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app: limner-gateway}
  template:
    metadata:
      labels: {app: limner-gateway}
    spec:
      containers:
        - name: gateway
          image: limner
          args: [serve, --host=0.0.0.0]
          ports:
            - {name: http, containerPort: 8700}
          envFrom:
            - secretRef: {name: stores}
          env:
            - name: LIMNER_METRICS_TOKEN
              valueFrom:
                secretKeyRef: {name: metrics, key: metrics_token}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Requests still arrive until the Service has dropped this pod.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: config, mountPath: /etc/limner, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: limner}
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: limner-gateway}
---
# For callers.
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app: limner-gateway}
  ports:
    - {name: http, port: 8700}
---
# For KEDA and Prometheus. If the only pool lacks its key, no gateway is ready, and only a new worker can report that
# the key is now there. So demand must be readable from gateways that are not ready.
apiVersion: v1
kind: Service
metadata:
  name: gateways
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: limner-gateway}
  ports:
    - {name: http, port: 8700}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: metrics
spec:
  secretTargetRef:
    - {parameter: token, name: metrics, key: metrics_token}
