# A training job of 16 ranks on three 8-GPU nodes, one of them spare. See docs/guides/launching.md.
#   kubectl create secret generic training --from-literal=token="$(openssl rand -hex 32)"
# Put your own image, with Huygens and the trainer, and your own volume claim in place of `training`.
apiVersion: v1
kind: Service
metadata: {name: training}
spec:
  selector: {app.kubernetes.io/name: training-controller}
  ports:
    - {name: workers, port: 29600}
    - {name: metrics, port: 29601}
---
apiVersion: batch/v1
kind: Job
metadata: {name: training-controller}
spec:
  backoffLimit: 100
  # Its node may fail, and another pod then takes over. A trainer's error is final.
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: In, values: [1]}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: training-controller}
    spec:
      restartPolicy: Never
      containers:
        - name: controller
          image: huygens:latest
          imagePullPolicy: IfNotPresent
          command: [huygens, migrate, --ranks=16, "--metrics=:29601"]
          env:
            - {name: HUYGENS_JOB_TOKEN, valueFrom: {secretKeyRef: {name: training, key: token}}}
          volumeMounts:
            - {name: run, mountPath: /run/huygens, readOnly: true}
      volumes:
        - name: run
          hostPath: {path: /run/huygens, type: Directory}
---
apiVersion: batch/v1
kind: Job
metadata: {name: training}
spec:
  parallelism: 3
  backoffLimit: 100
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [1]}}
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 300  # for a spare's set-up, or a checkpoint
      containers:
        - name: trainers
          image: training
          command: [huygens, run, --trainers=8, train.py, training]
          env:
            - {name: HUYGENS_JOB_TOKEN, valueFrom: {secretKeyRef: {name: training, key: token}}}
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: run, mountPath: /run/huygens, readOnly: true}
            - {name: checkpoints, mountPath: /shared}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: run
          hostPath: {path: /run/huygens, type: Directory}
        - name: checkpoints
          persistentVolumeClaim: {claimName: training}
        - name: shm
          emptyDir: {medium: Memory}
