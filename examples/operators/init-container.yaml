# A pod whose training starts only where it gets the hardware that a pod like it had when it was accepted.
# First: kubectl create configmap accepted --from-file=accepted.json
apiVersion: v1
kind: Pod
metadata: {name: guarded}
spec:
  restartPolicy: Never
  initContainers:
    - name: check
      image: your-training-image
      command: [python, -m, ringdoctor, check, --local, --collective=none, --format=line]
      args: [--expect=/accepted/accepted.json]
      terminationMessagePolicy: FallbackToLogsOnError
      env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
      resources:
        limits: {nvidia.com/gpu: 8}
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
        - {name: accepted, mountPath: /accepted}
  containers:
    - name: trainer
      image: your-training-image
      command: [python, -c, "print('training')"]
      resources:
        limits: {nvidia.com/gpu: 8}
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - {name: shm, emptyDir: {medium: Memory}}
    - {name: accepted, configMap: {name: accepted}}
