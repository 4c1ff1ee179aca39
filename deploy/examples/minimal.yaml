# Two slices of two pods. No command starts until all four can.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: minimal
  labels:
    jobset-barrier.dev/enabled: "true"
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              containers:
                - name: main
                  image: busybox:1
                  command: [sh, -c, 'echo "rank $BARRIER_RANK of $BARRIER_SIZE, led by $BARRIER_LEADER_ADDR"']
