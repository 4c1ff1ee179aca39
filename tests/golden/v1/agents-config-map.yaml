apiVersion: v1
data:
  ca.crt: |
    -----BEGIN CERTIFICATE-----
    MIIBgTCCASegAwIBAgIUdZoOwvT2UIX05ZXRpEEiN8sKp4MwCgYIKoZIzj0EAwIw
    HDEaMBgGA1UEAwwRam9ic2V0LWJhcnJpZXIgQ0EwIBcNNzUwMTAxMDAwMDAwWhgP
    NDA5NjAxMDEwMDAwMDBaMBwxGjAYBgNVBAMMEWpvYnNldC1iYXJyaWVyIENBMFkw
    EwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEAuoQP7cuqtVDIbEMlvLgOyK9zoo35BY7
    2SZDHA/8mpp9mJmaqICo8p7R/winLKIiqL00LLW/I20AYZJcPa1InaNFMEMwDgYD
    VR0PAQH/BAQDAgIEMB0GA1UdDgQWBBQ4MwcHcPQsfm9iChHIusp1zSNcMjASBgNV
    HRMBAf8ECDAGAQH/AgEAMAoGCCqGSM49BAMCA0gAMEUCIQD7BOeKXT9LFwjYjKur
    KzE7XeZsyGrPCKfU36Xzfq91cQIgFnULiZbR1ERAWSsF2jjnGExHg4g6Vk8GNxPY
    Vtk9UWQ=
    -----END CERTIFICATE-----
  server: 10.96.10.133:7600
  server-name: jobset-barrier.jobset-barrier.svc
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-26T20:11:54Z"
  labels:
    app.kubernetes.io/managed-by: jobset-barrier
  name: jobset-barrier
  namespace: test-11683-1
  resourceVersion: "1902"
  uid: 725135e6-528c-4ca6-ad19-e28b8267bffb
