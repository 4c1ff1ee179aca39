//! The stored objects of one kind, and a watch on them.

use std::{collections::BTreeMap, ops::Index, sync::Arc};

use barrier_kube::workload::objects::{ClusterObjects, Indexed};
use kube::{Resource, api::ObjectMeta};

/// Unique within a kind. An object's UID is a letter for its kind, and this.
pub type Id = usize;

pub fn id_of(metadata: &ObjectMeta) -> Id {
    metadata.uid.as_ref().unwrap()[1..].parse().unwrap()
}

pub struct Table<K> {
    pub objects: BTreeMap<Id, Arc<K>>,
    /// Every change, as a server's cache would keep it.
    log: Vec<(Id, Option<Arc<K>>)>,
}

impl<K: Indexed + Resource + Clone> Table<K> {
    pub fn put(&mut self, id: Id, mut object: K) {
        object.meta_mut().resource_version = Some(self.log.len().to_string());
        let mut trimmed = object.clone();
        trimmed.trim();
        self.log.push((id, Some(Arc::new(trimmed))));
        self.objects.insert(id, Arc::new(object));
    }

    pub fn update(&mut self, id: Id, change: impl FnOnce(&mut K)) {
        let mut object = Arc::unwrap_or_clone(self.objects.remove(&id).unwrap());
        change(&mut object);
        self.put(id, object);
    }

    pub fn remove(&mut self, id: Id) {
        self.log.extend(self.objects.remove(&id).map(|_| (id, None)));
    }

    pub fn get(&self, id: Id) -> Option<&K> {
        self.objects.get(&id).map(Arc::as_ref)
    }

    pub fn ids(&self) -> Vec<Id> {
        self.objects.keys().copied().collect()
    }

    pub fn version(&self) -> usize {
        self.log.len()
    }
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), log: Vec::new() }
    }
}

impl<K> Index<Id> for Table<K> {
    type Output = K;

    fn index(&self, id: Id) -> &K {
        &self.objects[&id]
    }
}

pub struct Watch<K> {
    pub seen: BTreeMap<Id, Arc<K>>,
    version: usize,
}

impl<K: Indexed + Resource + Clone> Watch<K> {
    /// Shows `cache` the table as it was `lag` changes ago, unless it has seen more. Returns whether that is news.
    pub fn follow(&mut self, table: &Table<K>, lag: usize, cache: &mut ClusterObjects) -> bool {
        let version = table.version().saturating_sub(lag).max(self.version);
        let changes = &table.log[std::mem::replace(&mut self.version, version)..version];
        // Only each object's last change counts, as when a watch has to list again.
        let latest: BTreeMap<_, _> = changes.iter().cloned().collect();
        for (id, new) in latest {
            let old = match &new {
                Some(new) => self.seen.insert(id, new.clone()),
                None => self.seen.remove(&id),
            };
            cache.apply(old, new);
        }
        !changes.is_empty()
    }
}

impl<K> Default for Watch<K> {
    fn default() -> Self {
        Self { seen: BTreeMap::new(), version: 0 }
    }
}
