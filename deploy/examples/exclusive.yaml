# Each of the two slices gets the nodes of one node-group to itself, or neither gets any.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: exclusive
  labels:
    jobset-barrier.dev/enabled: "true"
  annotations:
    jobset-barrier.dev/exclusive-topology: node-group
    jobset-barrier.dev/domains: group1,group2,group3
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
                  command: [sh, -c, 'echo "rank $BARRIER_RANK of $BARRIER_SIZE, in slice $BARRIER_SLICE"']
