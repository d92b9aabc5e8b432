apiVersion: apps/v1
kind: Deployment
metadata:
  name: tickwheel-scheduler
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: tickwheel-scheduler }
  template:
    metadata:
      labels: { app: tickwheel-scheduler }
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # A service called tickwheel would otherwise set variables with the settings' prefix.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: tickwheel-scheduler }
      containers:
        - name: scheduler
          image: tickwheel
          args: [scheduler, --listen, "0.0.0.0:8470", --log-format, json]
          envFrom:
            - secretRef: { name: tickwheel-scheduler }
          ports:
            - { name: http, containerPort: 8470 }
          # An outage of Redis or NATS fails only the second, as a restart would not help.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          # The service has to stop sending requests before the replica stops taking them.
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: tickwheel
spec:
  selector: { app: tickwheel-scheduler }
  ports:
    - { name: http, port: 8470, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tickwheel-scheduler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: tickwheel-scheduler }
