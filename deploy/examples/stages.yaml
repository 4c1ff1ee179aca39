# An MPI-style job. The workers start together, and the launcher, a gang of its own, once they run.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: stages
  labels:
    jobset-barrier.dev/enabled: "true"
spec:
  successPolicy:
    operator: All
    targetReplicatedJobs: [launcher]
  replicatedJobs:
    - name: workers
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              terminationGracePeriodSeconds: 1
              containers:
                - name: main
                  image: busybox:1
                  command: [sleep, infinity]
    - name: launcher
      dependsOn:
        - {name: workers, status: Ready}
      template:
        spec:
          template:
            spec:
              containers:
                - name: main
                  image: busybox:1
                  # With no command to wrap, a sidecar holds the pod and writes the variables to a file.
                  args: [sh, -c, '. /run/jobset-barrier/env; echo "rank $BARRIER_RANK of $BARRIER_SIZE"']
