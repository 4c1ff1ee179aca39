apiVersion: v2
name: jobset-barrier
description: An all-or-nothing startup barrier for Kubernetes JobSets
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
