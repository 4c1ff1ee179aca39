# A fixed-size collective. If a pod is lost or is more than 30 minutes late, all restart together.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: in-step
  labels:
    jobset-barrier.dev/enabled: "true"
  annotations:
    jobset-barrier.dev/timeout: 30m
    jobset-barrier.dev/rejoin: gang
spec:
  failurePolicy:
    maxRestarts: 5
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          template:
            spec:
              containers:
                - name: main
                  image: busybox:1
                  command: [sh, -c, 'echo "rank $BARRIER_RANK of $BARRIER_SIZE in round $BARRIER_ROUND"']
    - name: dashboard
      template:
        metadata:
          annotations:
            # Not part of the gang: it neither waits nor is waited for.
            jobset-barrier.dev/mode: skip
        spec:
          template:
            spec:
              containers:
                - name: main
                  image: busybox:1
                  command: [echo, not held]
