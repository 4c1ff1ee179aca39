//! A status names no JobSet of another namespace. Whoever may read the ledger is shown the names all the same.

use barrier_kube::{
    admission::{ANOTHER_NAMESPACE, anonymous},
    api::{barrier::Barrier, ledger::BarrierLedger},
};
use kube::{Api, Client};
use serde_json::json;

use crate::{cluster::call, installed::NAME};

pub async fn name_them(client: &Client, barriers: &mut [Barrier]) {
    let text = |barrier: &Barrier| json!(barrier.status).to_string();
    let barriers: Vec<_> = barriers.iter_mut().filter(|it| text(it).contains(ANOTHER_NAMESPACE)).collect();
    if barriers.is_empty() {
        return;
    }
    let Ok(ledger) = call(Api::<BarrierLedger>::all(client.clone()).get(NAME)).await else { return };
    let names: Vec<_> = ledger.spec.job_sets.iter().map(|row| (anonymous(&row.uid), &row.name)).collect();
    for barrier in barriers {
        let text = text(barrier);
        let named = names.iter().filter(|(alias, _)| text.contains(alias));
        let text = named.fold(text.clone(), |text, (alias, name)| text.replace(alias, name));
        barrier.status = serde_json::from_str(&text).unwrap_or(barrier.status.take());
    }
}
