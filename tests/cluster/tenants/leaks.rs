//! What a tenant can learn of another, and what of its own we leave alone.

use barrier_tests::{
    history::is_bound,
    jobset::{Job, JobSet},
    lab::{PRODUCT, WEBHOOKS, get, kubectl, send},
    nodes::Nodes,
    placement::{placed_if, pools},
    space::Space,
    until, yaml,
};
use serde_json::json;

#[test]
fn nothing_in_a_namespace_names_anothers_work_and_only_a_reader_of_the_ledger_is_told() {
    for is_labelled in [true, false] {
        let owner = Space::new();
        let (reader, nodes) = (owner.sibling(), Nodes::new(&owner));
        let mut job = nodes.host(Job::new("w", 1, 1), 1);
        nodes.bare("a", 1);
        owner.create(&placed_if(is_labelled, JobSet::new([job.clone()]).named("secret-model")));
        pools(&owner, &nodes, "secret-model", 1);
        nodes.bare("b", 1);
        let mut spec = job.pod_mut().clone();
        (spec["restartPolicy"], spec["volumes"]) = ("Never".into(), yaml("[{name: shared, emptyDir: {}}]"));
        let plain = json!({"metadata": {"name": "secret-etl"}, "spec": {"template": {"spec": spec}}});
        send("POST", &owner.path("jobs"), &plain).unwrap();
        until("both to be bound", || owner.list("pods"), |pods| pods.len() == 2 && pods.iter().all(is_bound));

        reader.create(&JobSet::new([job.clone()]).named("plain").unlabelled());
        reader.scheduled("plain", 0, 1);
        reader.event("FailedScheduling");
        reader.create(&placed_if(is_labelled, JobSet::new([job])));
        if is_labelled {
            reader.admission("train", |it| it.message.contains("a JobSet in another namespace"));
            reader.event("Waiting");
            reader.explains("train", &[&format!("{}/secret-model", owner.namespace)]);
            let status = reader.as_tenant("status train").unwrap();
            assert!(status.contains("another namespace") && !status.contains("secret"), "{status}");
        }
        let all = reader.kubectl(&["get", "barriers,events,pods", "-oyaml"], "").unwrap();
        assert!(!all.contains("secret-") && !all.contains(&format!("{}/", owner.namespace)), "{all}");
    }
}

#[test]
fn a_users_config_map_of_our_name_stays_as_it_is() {
    let space = Space::new();
    let control = space.sibling();
    let jobset = JobSet::new([Job::new("w", 1, 2)]);
    for (space, jobset) in [(&space, jobset.clone()), (&control, jobset.unlabelled())] {
        let theirs = json!({"metadata": {"name": PRODUCT}, "data": {"server": "theirs"}});
        let before = send("POST", &space.path("configmaps"), &theirs).unwrap();
        space.create(&jobset);
        space.completes("train");
        assert_eq!(space.get("configmaps/jobset-barrier"), before);
    }

    let to_be_deleted = || space.list("configmaps?labelSelector=app.kubernetes.io/managed-by=jobset-barrier");
    assert_eq!(to_be_deleted()[0]["metadata"]["name"], "jobset-barrier.dev");
    space.patch("configmaps/jobset-barrier.dev", json!({"data": {"notes": "mine"}}));
    until("the label to go", to_be_deleted, Vec::is_empty);
    assert_eq!(space.get("configmaps/jobset-barrier.dev")["data"]["notes"], "mine");
}

#[test]
fn the_webhook_tells_of_a_namespace_only_under_the_path_that_the_api_server_calls() {
    let space = Space::new();
    space.opt_in(json!({"jobset-barrier.dev/timeout": "4711s"}));
    let ask = |path: &str, namespace: &str| {
        let jobset = JobSet::new([Job::new("w", 1, 1)]);
        let review = json!({"request": {"uid": "u", "namespace": namespace, "object": jobset.0}});
        let proxy = format!("/api/v1/namespaces/{PRODUCT}/services/https:{PRODUCT}:443/proxy{path}");
        yaml(&kubectl(PRODUCT, &["create", "--raw", &proxy, "-f-"], &review.to_string()).unwrap())["response"]
            .take()
    };
    let secret = get(WEBHOOKS)["webhooks"][0]["clientConfig"]["service"]["path"].take();
    let patch = ask(secret.as_str().unwrap(), &space.namespace)["patch"].take();
    let patch: k8s_openapi::ByteString = serde_json::from_value(patch).unwrap();
    assert!(String::from_utf8(patch.0).unwrap().contains("4711s"));
    for path in ["/mutate", "/inject/0123456789abcdef0123456789abcdef"] {
        let answer = ask(path, &space.namespace);
        assert_eq!((&answer["allowed"], &answer), (&json!(false), &ask(path, "absent")));
    }
}
