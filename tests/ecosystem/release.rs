//! The files that `make dist` wrote, used as a stranger would: from a directory outside the checkout.

use std::{fs, path::Path, process::Command};

use barrier_tests::{
    checkout,
    jobset::JobSet,
    lab::{self, PRODUCT, kubectl, lab, run},
    programs::{Process, Server},
    space::{Space, learnt},
    until, yaml,
};
use serde_json::Value;
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A copy of the release, which is also the home directory of the tools that take it in.
struct Download(TempDir);

impl Download {
    fn new() -> Self {
        assert!(
            checkout("dist/SHA256SUMS").exists(),
            "THIS TEST NEEDS A RELEASE: run make test-ecosystem PARTS=release"
        );
        let download = Self(TempDir::new().unwrap());
        download.sh(r#"cp "$CHECKOUT"/dist/* . && sha256sum --check --strict SHA256SUMS"#).unwrap();
        download
    }

    fn command(&self, script: &str) -> Command {
        let certificate = Path::new(&std::env::var("KUBECONFIG").unwrap()).with_file_name("pki/tls.crt");
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", script]).current_dir(&self.0).env("HOME", self.0.path());
        shell.env("REGISTRY_AUTH_FILE", self.0.path().join("auth.json")).env("SSL_CERT_FILE", certificate);
        shell.env("VERSION", VERSION).env("CHECKOUT", checkout(""));
        shell
    }

    fn sh(&self, script: &str) -> Result<String, String> {
        run(&mut self.command(script), "")
    }

    fn serve(&self, server: &str) -> Server {
        Server::start_from(&mut self.command(&format!("exec {server} --standalone --listen 127.0.0.1:0")))
    }

    /// Has two members run `script`, and checks that they last ran it with their own ranks in `round`.
    fn run_gang(&self, server: &Server, agent: &str, script: &str, round: u32) {
        let script = format!("{script}; echo $BARRIER_RANK/$BARRIER_SIZE in $BARRIER_ROUND");
        let member = |id: &str| {
            let flags = format!("--server {} --gang of-{round} --size 2 --member {id}", server.address);
            Process::spawn(
                self.command(&format!(r#"exec {agent} {flags} -- sh -c "$SCRIPT""#)).env("SCRIPT", &script),
            )
        };
        for (rank, mut member) in [member("a"), member("b")].into_iter().enumerate() {
            let expected = (0, format!("{rank}/2 in {round}\n"));
            assert_eq!((member.exit_code(), member.stdout()), expected, "{}", member.stderr());
        }
    }
}

const CRASH_ONCE: &str = "if [ $BARRIER_ROUND = 1 ]; then [ $BARRIER_RANK = 1 ] && exit 3; sleep 600; fi";

#[test]
fn the_arm64_programs_start_a_gang_under_qemu() {
    let download = Download::new();
    download.sh("mkdir amd64; tar -C amd64 -xzf barrier-agent_*_amd64.tar.gz; for archive in *_arm64.tar.gz; do tar -xzf $archive; done").unwrap();
    let server = download.serve("qemu-aarch64-static ./barrier-server");
    download.run_gang(&server, "qemu-aarch64-static ./barrier-agent exec", "true", 1);
    // qemu refuses PR_SET_CHILD_SUBREAPER, which an agent needs to supervise.
    download.run_gang(&server, "amd64/barrier-agent supervise", CRASH_ONCE, 2);
    let version = download.sh("qemu-aarch64-static ./kubectl-barrier version --client").unwrap();
    assert_eq!(version, format!("Client: {VERSION}\n"));

    let in_wheel = "python3 -m zipfile --extract *manylinux*aarch64*.whl wheel
        cmp barrier-agent wheel/*.data/scripts/barrier-agent; readelf --file-header wheel/jobset_barrier/_native*.so";
    assert!(download.sh(in_wheel).unwrap().contains("AArch64"));
}

#[test]
fn pip_install_is_enough_for_standalone_use() {
    let download = Download::new();
    download.sh("python3 -m venv env && env/bin/pip install --no-index *manylinux2014_x86_64*.whl").unwrap();
    let script = format!(
        "{CRASH_ONCE}; env/bin/python -c 'import jobset_barrier; jobset_barrier.wait(\"step\")' || exit"
    );
    download.run_gang(
        &download.serve("env/bin/barrier-server"),
        "env/bin/barrier-agent supervise",
        &script,
        2,
    );
}

#[test]
fn krew_installs_the_plug_in_and_the_checksums_and_the_sbom_are_whole() {
    let download = Download::new();
    assert_eq!(
        download.sh("ls | grep -vx SHA256SUMS | diff - <(cut -c67- SHA256SUMS | sort)"),
        Ok(String::new())
    );
    let manifest = yaml(&download.sh("cat barrier.yaml").unwrap());
    let sums = download.sh("cat SHA256SUMS").unwrap();
    for (platform, architecture) in
        manifest["spec"]["platforms"].as_array().unwrap().iter().zip(["amd64", "arm64"])
    {
        let file = format!("kubectl-barrier_{VERSION}_linux_{architecture}.tar.gz");
        assert!(platform["uri"].as_str().unwrap().ends_with(&file));
        assert!(sums.contains(&format!("{}  {file}\n", platform["sha256"].as_str().unwrap())));
    }
    let install = "KREW_NO_UPGRADE_CHECK=1 krew install --manifest barrier.yaml --archive kubectl-barrier_*_amd64.tar.gz";
    download.sh(&format!("mkdir -p .krew/index/default/.git && {install}")).unwrap();
    assert_eq!(
        download.sh("PATH=$PWD/.krew/bin:$PATH kubectl barrier version --client"),
        Ok(format!("Client: {VERSION}\n"))
    );

    let sbom: Value = serde_json::from_str(&download.sh("cat *.spdx.json").unwrap()).unwrap();
    let locked = fs::read_to_string(checkout("Cargo.lock")).unwrap();
    for name in locked.lines().filter_map(|line| line.strip_prefix("name = ")) {
        assert!(
            sbom["packages"]
                .as_array()
                .unwrap()
                .iter()
                .any(|package| package["name"] == name.trim_matches('"')),
            "{name}"
        );
    }
}

#[track_caller]
fn runs_a_jobset(space: &Space, image: &str) {
    lab::await_rollout();
    space.create(&JobSet::one_late());
    space.waiting(1, 2);
    assert_eq!(learnt(&space.open_to_start("train", 0, 2), "RANK"), [0, 1]);
    assert_eq!(
        [&lab::image(), space.pod("train-early")["spec"]["initContainers"][0]["image"].as_str().unwrap()],
        [image; 2]
    );
    space.end("all", 0);
    space.ends("train", "Completed");
}

#[test]
fn the_chart_and_install_yaml_install_from_a_registry_and_from_one_that_needs_a_pull_secret() {
    let space = Space::alone();
    let (_restore, download) = (lab::Restore, Download::new());
    let registries = lab(&["registries"]);
    let (open, private) = registries.trim().split_once('\n').unwrap();
    let publish = |registry: &str| download.sh(&format!("$CHECKOUT/deploy/release/publish {registry} ."));
    let doctor = |space: &Space| download.sh(&format!("./kubectl-barrier doctor -n {}", space.namespace));
    download.sh("tar -xzf kubectl-barrier_*_amd64.tar.gz").unwrap();

    publish(&format!("{open}/team")).unwrap();
    let image = format!("{open}/team/{PRODUCT}:{VERSION}");
    download
        .sh(&format!(
            "for a in amd64 arm64; do
               mkdir $a; tar -C $a -xzf barrier-agent_*_$a.tar.gz; rm $a/LICENSE
               skopeo --override-arch $a copy --quiet docker://{image} dir:pulled-$a
               mkdir root-$a; tar -C root-$a -xf pulled-$a/$(jq -r '.layers[0].digest[7:]' pulled-$a/manifest.json)
               diff -r $a root-$a
             done"
        ))
        .expect("each architecture's image holds that architecture's programs");
    lab(&["purge"]);
    let helm = format!("--version $VERSION --namespace {PRODUCT} --wait");
    download.sh(&format!("helm install {PRODUCT} oci://{open}/team/charts/{PRODUCT} {helm} --create-namespace --set nodeSelector.'kubernetes\\.io/hostname'=system,tolerations[0].operator=Exists")).unwrap();
    runs_a_jobset(&space, &image);
    doctor(&space).unwrap();

    let path = format!("{private}/private");
    assert!(publish(&path).is_err(), "the registry lets anyone in");
    download
        .sh(&format!(
            "skopeo login -u lab -p secret {private} && helm registry login -u lab -p secret {private}"
        ))
        .unwrap();
    publish(&path).unwrap();
    let digest = download
        .sh(&format!("skopeo inspect --format '{{{{.Digest}}}}' docker://{path}/{PRODUCT}:$VERSION"))
        .unwrap();
    let give_secret = |namespace: &str| {
        let server = format!("--docker-server={private}");
        let create = [
            "create",
            "secret",
            "docker-registry",
            "pull",
            &server,
            "--docker-username=lab",
            "--docker-password=secret",
        ];
        kubectl(namespace, &create, "").unwrap();
    };
    give_secret(PRODUCT);
    let values = format!(
        "image.repository={path}/{PRODUCT},image.digest={},image.pullSecrets={{pull}}",
        digest.trim()
    );
    download.sh(&format!("helm upgrade {PRODUCT} oci://{path}/charts/{PRODUCT} {helm} --reset-then-reuse-values --set '{values}'")).unwrap();
    lab::await_rollout();
    let tenant = space.sibling();
    assert!(doctor(&tenant).unwrap_err().contains("copy those Secrets into this namespace"));
    give_secret(&tenant.namespace);
    runs_a_jobset(&tenant, &format!("{path}/{PRODUCT}@{}", digest.trim()));

    lab(&["purge"]);
    download.sh("kubectl apply --server-side -f install.yaml").unwrap();
    runs_a_jobset(&space.sibling(), &image);
    download.sh("kubectl delete -f install.yaml --selector app.kubernetes.io/name=jobset-barrier && kubectl apply -f retiring.yaml").unwrap();
    let deployments = || kubectl(PRODUCT, &["get", "deployments", "-oname"], "").unwrap();
    until("the retiring server to delete itself", deployments, String::is_empty);
    lab(&["purge"]);
}
