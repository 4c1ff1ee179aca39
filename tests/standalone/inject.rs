//! `kubectl barrier inject`, which needs no cluster.

use std::fs;

use barrier_tests::{
    checkout,
    programs::{Process, program},
    yaml,
};
use serde_json::{Value, json};

const POD: &str = "/spec/replicatedJobs/0/template/spec/template/spec";

fn inject(input: impl AsRef<[u8]>) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let mut process = Process::spawn(program("kubectl-barrier").args(["inject", "-f"]).arg(file.path()));
    match process.exit_code() {
        0 => Ok(process.stdout()),
        code => {
            assert_eq!((code, process.stdout()), (1, String::new()), "{}", process.stderr());
            Err(process.stderr())
        }
    }
}

fn minimal() -> String {
    fs::read_to_string(checkout("deploy/examples/minimal.yaml")).unwrap()
}

fn with_setting(line: &str) -> String {
    minimal().replace("  labels:\n", &format!("  annotations:\n    jobset-barrier.dev/{line}\n  labels:\n"))
}

#[test]
fn other_kinds_pass_to_the_letter_and_a_second_run_changes_nothing() {
    let other = "# Mine.\nkind: ConfigMap  # too\napiVersion: v1\ndata: {a: 'no', script: \"x\\n---\\ny\"}\n";
    let once =
        inject(format!("---\n{other}--- # next\n{}...\n---\n{}", minimal(), with_setting("mode: sidecar")))
            .unwrap();
    assert!(once.starts_with(&format!("{other}---\n# next\n# Two slices")), "{once}");
    assert_eq!(once.matches("name: jobset-barrier-install").count(), 2);
    assert_eq!(inject(&once).unwrap(), once);
    let piped = barrier_tests::lab::run(program("kubectl-barrier").args(["inject", "-f", "-"]), &once);
    assert_eq!(piped.unwrap(), once);
}

#[test]
fn every_spelling_of_a_manifest_gives_the_same_jobset() {
    let expected = yaml(&inject(minimal()).unwrap());
    assert_eq!(expected.pointer(POD).unwrap()["containers"][0]["command"][1], "exec");
    let utf16: Vec<_> = format!("\u{feff}{}", minimal()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [
        format!("\u{feff}{}", minimal().replace('\n', "\r\n")).into_bytes(),
        utf16,
        yaml(&minimal()).to_string().into_bytes(),
        minimal().replace("\"true\"", "True").into_bytes(),
        minimal().replace("  labels:\n    jobset-barrier.dev/enabled: \"true\"\n", "").into_bytes(),
        minimal()
            .replace("parallelism: 2", "parallelism: &pods 2")
            .replace("completions: 2", "<<: {completions: *pods}")
            .into_bytes(),
    ] {
        assert_eq!(yaml(&inject(&input).unwrap()), expected, "{}", String::from_utf8_lossy(&input));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [{"kind": "Service"}, yaml(&minimal())]});
    assert_eq!(yaml(&inject(list.to_string()).unwrap())["items"], json!([{"kind": "Service"}, expected]));
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    let fields = "hostNetwork: yes\n              nodeSelector: {spot: no}\n              futureMode: 0644\n              containers:";
    let output =
        inject(minimal().replace("containers:", fields).replace("[sh, -c,", "[sh, y, '0644', '1e3', -c,"))
            .unwrap();
    let pod: Value = yaml(&output).pointer(POD).unwrap().clone();
    assert_eq!(
        [&pod["hostNetwork"], &pod["nodeSelector"]["spot"], &pod["futureMode"]],
        [&json!(true), &json!("no"), &json!(420)]
    );
    assert_eq!(pod["containers"][0]["command"].as_array().unwrap()[5..8], ["y", "0644", "1e3"]);
}

#[test]
fn settings_work_as_people_type_them() {
    for line in ["timeout: ' 90s'", "timeout: 1h 30m", "mode: Exec", "rejoin: GANG"] {
        assert!(inject(with_setting(line)).unwrap().contains("--container=main"), "{line}");
    }
}

#[test]
fn a_namespace_in_the_file_gives_its_defaults() {
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: team, annotations: {jobset-barrier.dev/mode: init}}}";
    let output = inject(format!(
        "{namespace}\n---\n{}",
        minimal().replace("name: minimal", "name: minimal\n  namespace: team")
    ))
    .unwrap();
    assert!(output.contains("jobset-barrier-pull-0"), "{output}");
}

#[test]
fn a_mistake_gives_no_output_and_names_its_place_and_fix() {
    for (input, message) in [
        (
            with_setting("timeout: 90"),
            ":1: JobSet \"minimal\": annotation jobset-barrier.dev/timeout: 90 has no unit: write 90s",
        ),
        (with_setting("timeuot: 90s"), "did you mean jobset-barrier.dev/timeout?"),
        (minimal().replace("replicas: 2", "replicas: two"), "spec.replicatedJobs[0].replicas: invalid type"),
        (format!("{}---\nkind: [\n", minimal()), "line 23"),
        (minimal().replace("kind: JobSet", "kind: Jobset"), "write kind: JobSet"),
        (minimal().replace("  name: minimal\n", ""), "it has no metadata.name"),
        (minimal().replace("apiVersion: ", "apiVersion:\u{a0}"), "no-break spaces"),
        ("just some words".to_owned(), "has no kind"),
        (String::new(), "holds no manifest"),
    ] {
        let error = inject(input).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_limit_range_in_the_file_bounds_our_containers() {
    let range = "{apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Container, min: {cpu: 300m}, max: null}]}}";
    let output = inject(format!("{}---\n{range}\n", with_setting("mode: sidecar"))).unwrap();
    let jobset = yaml(output.split("---\n").next().unwrap());
    assert_eq!(
        jobset.pointer(POD).unwrap()["initContainers"][2]["resources"],
        json!({"requests": {"cpu": "300m"}})
    );
}

#[test]
fn an_anchor_may_be_used_any_number_of_times() {
    let variables: String = (1..5000).map(|number| format!(", {{name: V{number}, value: *v}}")).collect();
    let env = format!("env: [{{name: V0, value: &v x}}{variables}]\n                  image:");
    let output = yaml(&inject(minimal().replace("image:", &env)).unwrap());
    assert_eq!(
        output.pointer(POD).unwrap()["containers"][0]["env"][4999],
        json!({"name": "V4999", "value": "x"})
    );
}

#[cfg(target_os = "linux")]
#[test]
fn what_a_file_expands_to_is_bounded() {
    let capped = |verb: &str, input: &str| {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", "ulimit -d 262144 && exec \"$0\" \"$1\" -f -"]);
        barrier_tests::lab::run(command.arg(program("kubectl-barrier").get_program()).arg(verb), input)
    };
    let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
    let repeat = |value: &str, count| format!("kind: A\na: &a {value}\nb: {}\n---\n", list("*a", count));
    let jobset = |annotations: &str, jobs: &str| {
        format!(
            "apiVersion: jobset.x-k8s.io/v1alpha2\nkind: JobSet\nmetadata: {{name: a, annotations: {{{annotations}}}}}\nspec: {{replicatedJobs: {jobs}}}\n"
        )
    };
    let job = |containers: &str| {
        format!("{{name: a, template: {{spec: {{template: {{spec: {{containers: {containers}}}}}}}}}}}")
    };
    let (container, long) = ("{name: a, command: [x]}", "x".repeat(16_000));
    let preflight = format!("jobset-barrier.dev/preflight: {long}");
    let each_is_small = repeat(&list("0", 300), 300);
    assert!(capped("inject", &each_is_small.repeat(2)).is_ok());
    for (input, message) in [
        (each_is_small.repeat(50), "aliases add more than"),
        (repeat(&long, 1000).repeat(4), "aliases add more than"),
        (repeat(&list("{a: b}", 5000), 5000), "aliases add more than"),
        (list(r#"{"a":1}"#, 7_000_000), "more than 2000000 keys, values and lines"),
        (format!("kind: A\nb:\n{}", "- - - - a\n".repeat(500_000)), "more than 2000000 keys"),
        ("---\n#\n".repeat(1_100_000), "more than 2000000 keys"),
        (jobset("", &list(&job(&list(container, 20_000)), 1)), "would add more than 3 MiB"),
        (jobset(&preflight, &list(&job(&list(container, 1)), 500)), "would add more than 3 MiB"),
        (jobset(&preflight, &list("{name: a}", 8000)), "come to more than 16 MiB"),
    ] {
        for verb in ["inject", "place"] {
            let error = capped(verb, &input).err().unwrap();
            assert!(error.contains(message), "{verb}: {error:.300}");
        }
    }
}
