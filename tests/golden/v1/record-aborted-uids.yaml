jobs:
  train-early-0: 313c7586-3c1f-4134-9fd7-88f8e6f76f61
  train-late-0: 7308683b-e149-4ce0-a2cd-f5d5aabd98b0
pods: {}
