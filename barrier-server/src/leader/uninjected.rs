//! Warns of JobSets that have the label and no barrier.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use barrier_inject::why_not_injected;
use barrier_kube::call::{JobSetEvent, Severity};

use super::term::Term;

const PAUSE: Duration = Duration::from_secs(1);

pub async fn warn(term: &Term) -> Infallible {
    let (mut changes, mut warned) = (term.cache.jobsets_changed.subscribe(), BTreeSet::new());
    loop {
        let before = std::mem::take(&mut warned);
        let mut events = Vec::new();
        for (id, objects) in &term.cache.lock().workloads {
            let jobset = objects.workload.jobset();
            let Some(message) = why_not_injected(jobset).filter(|_| jobset.ending().is_none()) else {
                continue;
            };
            warned.insert(id.clone());
            events.extend((!before.contains(id)).then(|| JobSetEvent {
                jobset: jobset.clone(),
                severity: Severity::Warning,
                reason: "NotInjected",
                occasion: "0".into(),
                message,
            }));
        }
        events.into_iter().for_each(|event| term.events.record(event));
        tokio::time::sleep(PAUSE).await;
        let _ = changes.changed().await;
    }
}
