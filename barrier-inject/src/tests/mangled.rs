use barrier_kube::testing::seeded;
use proptest::prelude::*;

use super::*;

/// Every JSON pointer in `value`.
fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, child)| pointers(child, format!("{at}/{}", key.replace('/', "~1")), found)),
        Value::Array(list) => {
            list.iter().enumerate().for_each(|(index, child)| pointers(child, format!("{at}/{index}"), found))
        }
        _ => {}
    }
    found.push(at);
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_mangled_jobset_is_refused_or_injected_once(
        mode in prop::sample::select(&["exec", "sidecar", "init"][..]),
        place in any::<prop::sample::Index>(),
        junk in prop_oneof![
            prop::sample::select(vec![json!(null), json!(-1), json!(1e99), json!(true), json!([]), json!({}), json!([null]), json!([[]])]),
            "\\PC{0,12}".prop_map(Value::from),
        ],
    ) {
        let stored = create(jobset(mode, &PLAIN.replace("args", "resources: {limits: {cpu: 1}}, securityContext: {runAsUser: 1}, args"))).unwrap();
        let mut places = Vec::new();
        pointers(&stored, String::new(), &mut places);
        let mut mangled = stored.clone();
        *mangled.pointer_mut(place.get::<String>(&places)).unwrap() = junk;

        let _ = on_update(&mut mangled.clone(), &stored);
        let _ = on_update(&mut stored.clone(), &mangled);
        if let Ok(once) = create(mangled) {
            prop_assert_eq!(create(once.clone()), Ok(once));
        }
    }
}
