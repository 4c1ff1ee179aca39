jobs:
  train-w-0: cc95b978-d2dc-4d22-a413-d40704015841
pods:
  train-w-0-0:
    uid: 42817425-0521-4083-935a-6d61d79d20fc
    address: "10.77.2.7"
