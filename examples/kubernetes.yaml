# Three replicas behind one Service, each with a model spread over two GPUs. See docs/scaling.md.
#
#   kubectl create secret generic outrider --from-literal=api-key=... --from-literal=hf-token=...
#   kubectl apply -f kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outrider
spec:
  replicas: 3
  # Longer than the start-up probe allows.
  progressDeadlineSeconds: 3900
  strategy:
    # An old pod goes first, so that an update needs no spare GPUs.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: outrider}
  template:
    metadata:
      labels: {app: outrider}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # The sleep, the shutdown timeout, and some to spare.
      terminationGracePeriodSeconds: 135
      containers:
        - name: outrider
          # Your own image, such as the Dockerfile beside this file makes.
          image: registry.example.com/outrider:latest
          command: [outrider, serve]
          args:
            - meta-llama/Llama-3.1-70B-Instruct
            - --tensor-parallel-size=2
            - --quantization=int8
            - --speculative-model=meta-llama/Llama-3.1-8B-Instruct
            - --host=0.0.0.0
            - --port=8000
            - --download-dir=/models
            - --shutdown-timeout=120
          env:
            # If the secret's value is empty, the server does not start.
            - name: OUTRIDER_API_KEY
              valueFrom:
                secretKeyRef: {name: outrider, key: api-key}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: outrider, key: hf-token, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {nvidia.com/gpu: 2}
          # The port opens once the model is downloaded and loaded.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 720
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            failureThreshold: 6
          lifecycle:
            # The Service takes a moment to stop sending requests, which would get a 503.
            preStop:
              exec:
                command: [sleep, "5"]
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        # A persistent volume here saves each new pod the download.
        - name: models
          emptyDir: {}
        # NCCL needs more than a container's 64 MiB.
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: outrider
spec:
  selector: {app: outrider}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outrider
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: outrider}
