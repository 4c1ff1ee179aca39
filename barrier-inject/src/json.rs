//! Editing JSON in place, so that fields which we do not know survive.

use serde_json::{Map, Value};

pub fn items<'a>(parent: &'a Value, key: &str) -> &'a [Value] {
    parent[key].as_array().map_or(&[], Vec::as_slice)
}

pub fn items_mut<'a>(parent: &'a mut Value, key: &str) -> &'a mut [Value] {
    parent.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// Sets a field, making `parent` an object if it is none.
pub fn set(parent: &mut Value, key: &str, value: Value) {
    *field(parent, key) = value;
}

/// The field, made if need be.
pub fn field<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if !parent.is_object() {
        *parent = Value::Object(Map::new());
    }
    &mut parent[key]
}

pub fn remove(parent: &mut Value, key: &str) -> Option<Value> {
    parent.as_object_mut()?.shift_remove(key)
}

/// Removes `key` from the map at `parent[map]`, and that map too if this empties it.
pub fn remove_entry(parent: &mut Value, map: &str, key: &str) -> Option<Value> {
    let removed = remove(parent.get_mut(map)?, key)?;
    if parent[map].as_object().is_some_and(Map::is_empty) {
        remove(parent, map);
    }
    Some(removed)
}

pub fn append(parent: &mut Value, key: &str, more: Vec<Value>) {
    if !more.is_empty() {
        let all = items(parent, key).iter().cloned().chain(more).collect();
        set(parent, key, all);
    }
}

/// Takes items out of a list, and the list too if this empties it.
pub fn extract(parent: &mut Value, key: &str, is_ours: impl Fn(&Value) -> bool) -> Vec<Value> {
    let Some(list) = parent.get_mut(key).and_then(Value::as_array_mut) else { return Vec::new() };
    let ours: Vec<_> = list.extract_if(.., |item| is_ours(item)).collect();
    if list.is_empty() && !ours.is_empty() {
        remove(parent, key);
    }
    ours
}

/// A copy without null fields, which Kubernetes reads as absent.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.clone(), without_nulls(value)))
            .collect(),
        Value::Array(list) => list.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}
