//! Runs the [`Planner`].

use std::{convert::Infallible, sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_planner::{Effect, Input, Planner, Snapshot};
use tokio::task::{JoinSet, spawn_blocking};

use super::{
    calls,
    coordinators::Coordinators,
    term::{Term, rethrow},
};
use crate::clock;

pub async fn run(mut planner: Planner, term: Term, coordinators: Arc<Coordinators>) -> Infallible {
    let mut changes = term.cache.planner_input_changed.subscribe();
    let mut replies = JoinSet::new();
    let (mut paused_until, mut has_changed) = (Time::default(), false);
    loop {
        for (id, state) in term.states.take() {
            planner.handle(Input::Coordinator(id, state), clock::now());
        }
        let due = planner.deadline().max(paused_until);
        if due <= clock::now() {
            let started = clock::now();
            changes.mark_unchanged();
            planner = pass(planner, &term).await;
            (paused_until, has_changed) = (clock::now() + pause_after(clock::now().since(started)), false);
        }
        while let Some(effect) = planner.poll() {
            match effect {
                Effect::Call(request) => drop(replies.spawn(calls::make(term.client.clone(), request))),
                Effect::Direct(id, directive) => {
                    coordinators.get(&id).inspect(|coordinator| {
                        coordinator.send(barrier_coordinator::Input::Directive(directive))
                    });
                }
                Effect::Event(event) => term.events.record(event),
            }
        }
        tokio::select! {
            Some(reply) = replies.join_next() => match reply {
                Ok(reply) => planner.handle(Input::Reply(reply), clock::now()),
                Err(ended) => rethrow(ended),
            },
            _ = changes.changed(), if !has_changed => {
                has_changed = true;
                planner.handle(Input::Changed, clock::now());
            }
            () = term.states.changed.notified() => {}
            () = clock::until(Some(planner.deadline().max(paused_until))) => {}
        }
    }
}

/// The planner takes a tenth of a core, so that JobSets which arrive together share a pass and a write to the
/// ledger. Where that would delay a replaced pod by more than half a second, it takes up to a quarter.
fn pause_after(pass: Duration) -> Duration {
    (pass * 9).min(Duration::from_millis(500)).max(pass * 3)
}

async fn pass(mut planner: Planner, term: &Term) -> Planner {
    let cache = term.cache.clone();
    let pass = spawn_blocking(move || {
        let snapshot = Snapshot::of(&cache.lock());
        planner.handle(Input::Snapshot(snapshot), clock::now());
        planner
    });
    match pass.await {
        Ok(planner) => planner,
        Err(ended) => {
            rethrow(ended);
            // The runtime is shutting down.
            std::future::pending().await
        }
    }
}
