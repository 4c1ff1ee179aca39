# A DDP job that saves a checkpoint whenever it is stopped, and resumes from it.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
  labels:
    jobset-barrier.dev/enabled: "true"
  annotations:
    jobset-barrier.dev/framework: torch
    jobset-barrier.dev/restart: in-place
    jobset-barrier.dev/progress-timeout: 10m
spec:
  failurePolicy:
    maxRestarts: 3
  replicatedJobs:
    - name: workers
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              restartPolicy: Never
              # The time to save. torchrun gives its workers 30 s of that, unless --shutdown-timeout says more.
              terminationGracePeriodSeconds: 60
              containers:
                - name: main
                  image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
                  command:
                    - bash
                    - -c
                    # Without pipefail the exit code would be tee's, and a crash would count as a success.
                    - |
                      set -o pipefail
                      torchrun --nproc-per-node=1 /script/train.py --steps=50000 --directory=/checkpoints 2>&1 |
                        tee -a /checkpoints/rank-$BARRIER_RANK.log
                  volumeMounts:
                    - {name: script, mountPath: /script}
                    - {name: checkpoints, mountPath: /checkpoints}
                    - {name: shared-memory, mountPath: /dev/shm}
              volumes:
                - {name: script, configMap: {name: train-script}}
                - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
                - {name: shared-memory, emptyDir: {medium: Memory}}
