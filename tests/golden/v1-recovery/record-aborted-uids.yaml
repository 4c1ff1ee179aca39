jobs:
  train-early-0: 70f3ca66-af9a-4cec-b71d-0f1e2733e42d
  train-late-0: 2ca3bfbe-2c57-4630-91fb-92053108cf1d
pods: {}
