# A tag like v1.2.3 makes a release. The repository needs the variable REGISTRY, like registry.example.com/team,
# and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    # Debian 12 has a Rust compiler for arm64. The lab cluster needs the privileges, and a /var/tmp that is no overlay.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host
      volumes: ["/var/tmp/release:/var/tmp"]
    timeout-minutes: 120
    defaults:
      run: {shell: bash}
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
      - name: Check that the tag is the chart's version
        run: 'grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" deploy/helm/jobset-barrier/Chart.yaml'
      - name: Install what the base image lacks
        run: apt-get update && apt-get install -y --no-install-recommends gh python3-venv
      - name: Build the release, and install it from the lab's registries
        run: make test-ecosystem PARTS=release
      - name: Pack the same programs under the public names
        run: make dist REGISTRY="$REGISTRY" URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Push the image and the chart
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          PATH=$(deploy/release/tools):$PATH
          skopeo login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          helm registry login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          deploy/release/publish "$REGISTRY"
      - name: Attach the files to the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes dist/*
