# Two slices of two pods. The slice "late" fits only on a node with the label tutorial=late.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
  labels:
    jobset-barrier.dev/enabled: "true"
  annotations:
    jobset-barrier.dev/restart: in-place
spec:
  replicatedJobs:
    - name: early
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              containers: &containers
                - name: main
                  image: busybox:1
                  command:
                    - sh
                    - -c
                    - |
                      echo "training as rank $BARRIER_RANK of $BARRIER_SIZE in round $BARRIER_ROUND"
                      until rm /tmp/crash 2>/dev/null; do sleep 1; done
                      echo "out of memory" >&2
                      exit 1
    - name: late
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              nodeSelector: {tutorial: late}
              containers: *containers
