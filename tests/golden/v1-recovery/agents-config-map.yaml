apiVersion: v1
data:
  ca.crt: |
    -----BEGIN CERTIFICATE-----
    MIIBgTCCASegAwIBAgIUW/XGo+RL0pR8xRPxOMjy0etJXIMwCgYIKoZIzj0EAwIw
    HDEaMBgGA1UEAwwRam9ic2V0LWJhcnJpZXIgQ0EwIBcNNzUwMTAxMDAwMDAwWhgP
    NDA5NjAxMDEwMDAwMDBaMBwxGjAYBgNVBAMMEWpvYnNldC1iYXJyaWVyIENBMFkw
    EwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEbEEj/7TAndNV4VTEWrbPeYLdiNvAP9bM
    Oz2jUj869FTZc8Ltsl2BzHgQ7xe/zduoMrNNOaARAj1qyVYt0fA41aNFMEMwDgYD
    VR0PAQH/BAQDAgIEMB0GA1UdDgQWBBQFiAQBszvhZoC6x5MFN1qvW1yPFDASBgNV
    HRMBAf8ECDAGAQH/AgEAMAoGCCqGSM49BAMCA0gAMEUCIQCjW0kVJXgH9U6KoQOK
    H5SS3FWZwg3KD/UexadMWZvPiQIgKz1+gqY0hci3hNRl/AoDKg+5bwh3qDj6YQvg
    DCAB+YI=
    -----END CERTIFICATE-----
  server: 10.96.184.225:7600
  server-name: jobset-barrier.jobset-barrier.svc
kind: ConfigMap
metadata:
  creationTimestamp: "2027-01-01T23:08:13Z"
  labels:
    app.kubernetes.io/managed-by: jobset-barrier
  name: jobset-barrier
  namespace: test-26911-1
  resourceVersion: "658"
  uid: b2c69ba0-e6a0-4138-ba9c-3d2bf28ca2cd
