//! Events on JobSets, through one bounded queue: they must never delay a release.

use std::convert::Infallible;

use barrier_core::text::printable;
use barrier_kube::call::JobSetEvent;
use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use tokio::sync::mpsc;

use super::api::{Retry, call_unless};

const QUEUE: usize = 1024;
const TRIES: usize = 3;
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Event>,
    instance: String,
}

pub fn channel(client: Client, instance: String) -> (Events, impl Future<Output = Infallible>) {
    let (queue, mut queued) = mpsc::channel::<Event>(QUEUE);
    let publisher = async move {
        while let Some(event) = queued.recv().await {
            let events = Api::<Event>::namespaced(client.clone(), &event.namespace().unwrap_or_default());
            let mut retry = Retry::new("record an Event");
            for _ in 0..TRIES {
                // Forbidden and not found: the namespace is being deleted.
                match call_unless(&[403, 404, 409], events.create(&PostParams::default(), &event)).await {
                    Ok(()) => break,
                    Err(error) => retry.after(error).await,
                }
            }
        }
        std::future::pending().await
    };
    (Events { queue, instance }, publisher)
}

impl Events {
    /// Also logs it.
    pub fn record(&self, JobSetEvent { jobset, severity, reason, occasion, message }: JobSetEvent) {
        let mut note = printable(&message, MAX_NOTE_BYTES);
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        tracing::info!(namespace = jobset.namespace(), jobset = jobset.name_any(), reason, "{note}");
        let name = format!("{}.{}-{occasion}", jobset.unique_name(), reason.to_lowercase());
        let event = Event {
            metadata: ObjectMeta { name: Some(name), namespace: jobset.namespace(), ..ObjectMeta::default() },
            regarding: Some(jobset.object_ref(&())),
            type_: Some(format!("{severity:?}")),
            reason: Some(reason.to_owned()),
            action: Some("Coordinate".into()),
            note: Some(note),
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            reporting_controller: Some("jobset-barrier.dev/coordinator".into()),
            reporting_instance: Some(self.instance.clone()),
            ..Event::default()
        };
        if self.queue.try_send(event).is_err() {
            tracing::warn!("dropped an Event: {QUEUE} are waiting for the API server");
        }
    }
}
