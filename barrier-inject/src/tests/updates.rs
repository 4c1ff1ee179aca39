use super::*;

#[test]
fn an_update_gets_the_stored_injection_whatever_it_brings() {
    let original = jobset("exec", PLAIN);
    let stored = create(original.clone()).unwrap();
    let mut from_a_newer_release = original.clone();
    on_create(&mut from_a_newer_release, &ObjectMeta::default(), &installation("agent:2")).unwrap();
    let mut server_side_applied = stored.clone();
    *server_side_applied
        .pointer_mut("/spec/replicatedJobs/0/template/spec/template/spec/containers/0/command")
        .unwrap() = json!(["python", "train.py"]);
    for mut update in [original, from_a_newer_release, server_side_applied] {
        assert_eq!(on_update(&mut update, &stored), Ok(Vec::new()));
        assert_eq!(update, stored);
    }
}

#[test]
fn an_update_cannot_change_what_is_built_into_the_pods() {
    let (mut unlabelled, mut off) = (jobset("exec", PLAIN), jobset("exec", PLAIN));
    unlabelled["metadata"]["labels"] = json!({});
    off["metadata"]["labels"][ENABLED] = json!("false");
    let stored = create(jobset("exec", PLAIN)).unwrap();
    for (mut update, stored) in
        [(jobset("exec", PLAIN), &unlabelled), (off, &stored), (jobset("init", PLAIN), &stored)]
    {
        assert!(
            on_update(&mut update, stored)
                .unwrap_err()
                .to_string()
                .ends_with("delete the JobSet and create it again")
        );
    }
}

#[test]
fn a_setting_can_be_changed_whatever_others_have_put_in_the_template() {
    let mut stored = jobset("exec", PLAIN);
    let copied = json!({"jobset-barrier.dev/timeout": "10m"});
    stored["metadata"]["annotations"] = copied.clone();
    stored["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"] =
        json!({"annotations": copied});
    let mut stored = create(stored).unwrap();
    json::append(
        stored.pointer_mut("/spec/replicatedJobs/0/template/spec/template/spec").unwrap(),
        "volumes",
        vec![json!({"name": "later"})],
    );

    let mut update = stored.clone();
    update["metadata"]["annotations"]["jobset-barrier.dev/timeout"] = json!("1h");
    assert_eq!(on_update(&mut update, &stored), Ok(Vec::new()));
    assert_eq!(update["spec"], stored["spec"]);
}
