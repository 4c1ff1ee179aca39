jobs:
  train-w-0: feab8d91-20f0-4a5e-aa3f-f90277ffde83
pods:
  train-w-0-1:
    uid: 19588173-66df-41b0-8a29-87bfadf12bd5
    address: "10.77.3.5"
  train-w-0-0:
    uid: 57063f49-b400-43ff-99e2-40f2f81d3552
    address: "10.77.2.6"
