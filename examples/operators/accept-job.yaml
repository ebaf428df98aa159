# Checks two machines and the network between them, and fails unless all is well.
# The image is your training image with ringdoctor installed. The report is in the log of pod 0.
apiVersion: v1
kind: Service
metadata: {name: accept}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: accept}
---
apiVersion: batch/v1
kind: Job
metadata: {name: accept}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      subdomain: accept
      containers:
        - name: check
          image: your-training-image
          command: [python, -m, ringdoctor, check, --peers, --strict]
          env:
            - {name: NNODES, value: "2"}
            - {name: MASTER_ADDR, value: accept-0.accept}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
