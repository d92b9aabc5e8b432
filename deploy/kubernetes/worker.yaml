# Copy this for each group.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tickwheel-worker
spec:
  selector:
    matchLabels: { app: tickwheel-worker }
  template:
    metadata:
      labels: { app: tickwheel-worker }
    spec:
      # The drain timeout, the 10 s of grace for what is then stopped, and time to report it.
      terminationGracePeriodSeconds: 630
      automountServiceAccountToken: false
      # A service called tickwheel would otherwise set variables with the settings' prefix.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: tickwheel
          args: [worker, --group, default, --allow-shell, --slots, "16", --drain-timeout, 10m, --log-format, json]
          envFrom:
            - secretRef: { name: tickwheel-worker }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tickwheel-worker
spec:
  maxUnavailable: 25%
  selector:
    matchLabels: { app: tickwheel-worker }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tickwheel-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: tickwheel-worker }
  minReplicas: 2
  maxReplicas: 20
  # The higher of the two counts. The second keeps busy workers while the queue is empty.
  metrics:
    - type: External
      external:
        metric:
          name: tickwheel_queue_depth
          selector:
            matchLabels: { group: default }
        target: { type: AverageValue, averageValue: "16" }
    - type: External
      external:
        metric:
          name: tickwheel_slots_in_use
          selector:
            matchLabels: { group: default }
        target: { type: AverageValue, averageValue: "12" }
