apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: limner-worker}
  template:
    metadata:
      labels: {app: limner-worker}
    spec:
      # The longest provider call (timeout_s, 600), and time to store its result.
      terminationGracePeriodSeconds: 720
      containers:
        - name: worker
          image: limner
          args: [worker, --pool=POOL, --concurrency=SLOTS, --alive-file=/tmp/alive]
          envFrom:
            - secretRef: {name: stores}
            # This pool's provider key, if it has one.
            - secretRef: {name: WORKER, optional: true}
          startupProbe:
            exec: &alive
              command: [sh, -c, "find /tmp/alive -newermt '30 seconds ago' | grep -q ."]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            exec: *alive
            timeoutSeconds: 5
            failureThreshold: 6
            # A worker whose loop has stopped cannot drain.
            terminationGracePeriodSeconds: 30
          resources:
            requests: {cpu: 250m, memory: 768Mi, ephemeral-storage: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: config, mountPath: /etc/limner, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: limner}
        # On the node's disk: results wait here when memory is full. No sizeLimit, since an eviction would lose them.
        - name: tmp
          emptyDir: {}
