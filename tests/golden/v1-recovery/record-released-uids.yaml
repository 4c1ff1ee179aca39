jobs:
  train-w-0: b7d9f360-4941-4fa5-8f7a-90fb1c1b66ac
  train-w-1: 947195f1-af9c-4141-823e-07cfa6b95cd7
pods:
  train-w-0-0:
    uid: 068f089e-e673-4656-bbd1-44c9b0a045da
    address: "10.77.3.2"
  train-w-1-0:
    uid: bb20cf1f-49f3-4149-a784-247a0b29dfb6
    address: "10.77.3.3"
  train-w-0-1:
    uid: b63f035b-ad51-44e7-ac20-ea3547b5e562
    address: "10.77.2.3"
  train-w-1-1:
    uid: f0f01205-f5a7-4294-bbf4-4662a251d897
    address: "10.77.2.4"
