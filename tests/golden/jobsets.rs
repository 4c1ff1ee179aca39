use barrier_inject::Installation;
use barrier_kube::workload::layout::Layout;
use barrier_tests::{jobset::MODES, released::golden, yaml};
use serde_json::{Value, json};

const POD: &str = "/spec/replicatedJobs/0/template/spec/template";

const DIRECTORIES: [&str; 2] = ["v1", "v1-recovery"];

fn stored(directory: &str, mode: &str) -> Value {
    golden(&format!("{directory}/jobset-{mode}"))
}

fn all_stored() -> impl Iterator<Item = Value> {
    let in_each_mode =
        DIRECTORIES.into_iter().flat_map(|directory| MODES.map(|mode| stored(directory, mode)));
    in_each_mode.chain([stored("v1-recovery", "in-place")])
}

/// The manifest that its owner applied.
fn original(stored: &Value) -> Value {
    yaml(
        stored["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
            .as_str()
            .unwrap(),
    )
}

/// Without the empty fields that JobSet's own webhook adds, and with its default for `restartPolicy`.
fn pod_spec(jobset: &Value) -> Value {
    let mut spec = jobset.pointer(POD).unwrap()["spec"].clone();
    spec["restartPolicy"] = json!("OnFailure");
    spec["containers"][0]
        .as_object_mut()
        .unwrap()
        .retain(|_, value| *value != json!({}) && *value != json!([]));
    spec
}

#[test]
fn each_mode_is_held_by_the_container_that_its_agent_names() {
    let modes = [("exec", [Some(0), None]), ("sidecar", [None, Some(0)]), ("init", [None, Some(0)])];
    for (directory, (mode, members)) in DIRECTORIES.into_iter().flat_map(|it| modes.map(|mode| (it, mode))) {
        let jobset = barrier_inject::read(&stored(directory, mode)).unwrap();
        assert!(jobset.is_injected(), "{mode}");
        let layout = Layout::of(&jobset).unwrap();
        assert_eq!(layout.slices().map(|id| layout.slice_name(id)).collect::<Vec<_>>(), ["w-0", "w-1"]);
        let hold = &layout.gangs[0].parts[0].hold;
        assert_eq!(["main", "jobset-barrier"].map(|container| hold.member(container)), members, "{mode}");
    }
}

#[test]
fn an_update_that_changes_nothing_leaves_the_jobset_as_it_is() {
    for stored in all_stored() {
        let mut updated = stored.clone();
        assert_eq!(barrier_inject::on_update(&mut updated, &stored), Ok(Vec::new()));
        assert_eq!(updated, stored);
    }
}

#[test]
fn the_original_manifest_gets_the_stored_injection_back() {
    for stored in all_stored() {
        let mut applied = original(&stored);
        assert_eq!(barrier_inject::on_update(&mut applied, &stored), Ok(Vec::new()));
        assert_eq!(pod_spec(&applied), pod_spec(&stored));
        assert_eq!(applied.pointer(POD).unwrap()["metadata"], stored.pointer(POD).unwrap()["metadata"]);
        assert_eq!(applied["metadata"]["annotations"]["jobset-barrier.dev/injected"], "1");
    }
}

#[test]
fn a_copy_that_opts_out_has_the_original_pod_again() {
    for stored in all_stored() {
        let mut copy = stored.clone();
        copy["metadata"]["labels"]["jobset-barrier.dev/enabled"] = json!("false");
        assert_eq!(
            barrier_inject::on_create(&mut copy, &Default::default(), &Installation::default()),
            Ok(Vec::new())
        );
        assert_eq!(pod_spec(&copy), pod_spec(&original(&stored)));
    }
}

#[test]
fn a_jobset_that_restarts_in_place_still_does() {
    let layout = Layout::of(&barrier_inject::read(&stored("v1-recovery", "in-place")).unwrap()).unwrap();
    let hold = &layout.gangs[0].parts[0].hold;
    assert!(hold.is_supervised && hold.restarts_in_place);
}
