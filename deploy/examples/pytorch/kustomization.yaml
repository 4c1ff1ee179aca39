# kubectl apply -k deploy/examples/pytorch
resources:
  - checkpoints.yaml
  - jobset.yaml
configMapGenerator:
  - name: train-script
    files: [train.py]
    options:
      disableNameSuffixHash: true
