jobs:
  train-w-0: 35a65a87-d0a5-445f-9f6b-baeeb283af0a
  train-w-1: ddd0394e-2aba-4fd2-a68d-d62940959a60
pods:
  train-w-1-0:
    uid: 73ab675c-bb8f-42b7-9ade-204539eac899
    address: "10.77.2.8"
  train-w-0-1:
    uid: 44cea856-4629-408d-81dc-807c5607a432
    address: "10.77.3.7"
  train-w-1-1:
    uid: d45093eb-be3c-4f18-9df6-339775655116
    address: "10.77.2.9"
  train-w-0-0:
    uid: b611c844-8880-428e-a3c2-618204324666
    address: "10.77.3.8"
