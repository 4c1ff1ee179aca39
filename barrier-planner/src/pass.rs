//! One pass: `read` makes the facts, `decide` settles a verdict for each JobSet, and `act` turns those into writes.

use std::sync::Arc;

use barrier_core::Time;
use barrier_kube::{
    admission::{Entry, Policy},
    api::{node::Node, pod::Pod},
    workload::catalog::Catalog,
};

use crate::{
    act::{
        gates::{self, Writes},
        outcome::Outcome,
        placeholders,
    },
    decide::{decide, settle::Decision},
    model::{
        config::{PlannerConfig, Role},
        jobset::QueuedJobSet,
        proposal::Proposal,
        reasons::Note,
    },
    read::{self, candidate::Candidate, claims, exits, inventory::Inventory, node_index::NodeIndex, usage},
};

pub struct Pass<'a> {
    pub outcomes: Vec<Outcome>,
    /// Some pods wait for nodes, or are to leave theirs.
    pub is_busy: bool,
    index: NodeIndex<'a>,
    config: &'a PlannerConfig,
    now: Time,
}

impl<'a> Pass<'a> {
    pub fn decide(
        nodes: &'a [Arc<Node>],
        pods: &[Arc<Pod>],
        catalog: &'a Catalog,
        mut candidates: Vec<Candidate>,
        config: &'a PlannerConfig,
        now: Time,
    ) -> Self {
        let index = NodeIndex::new(nodes, catalog);
        if config.role == Role::Retiring {
            return Self {
                outcomes: candidates.into_iter().map(|it| let_go(it, now)).collect(),
                is_busy: true,
                index,
                config,
                now,
            };
        }
        if config.role == Role::Cluster {
            claims::follow_pods(&mut candidates, &index, &config.topology_keys, now);
            exits::note_awaited(&mut candidates, &index, pods, now);
        }
        let (mut queue, inventories): (Vec<_>, Vec<_>) =
            candidates.iter().map(|candidate| read::jobset::read(candidate, &index, config)).unzip();
        read::extenders::ignore_their_resources(&mut queue, &index, pods);
        read::placeholders::observe(&mut queue, &candidates, &index, pods, config);
        let outsiders = read::outsiders::find(&index, pods, &queue, config);
        // Counting every pod of the cluster is the costly part, and only matters while some pods wait.
        let is_busy = !outsiders.is_empty()
            || queue.iter().any(|jobset| {
                let may_claim = jobset.needs.iter().flat_map(|need| &need.owners).any(|owner| !owner.pinned);
                let lacks_spares = jobset.spares.iter().any(|it| it.is_short());
                jobset.lacks_nodes() || lacks_spares || may_claim || jobset.uses_bad_nodes()
            });
        let decisions = decide(
            &queue,
            usage::cluster(&index, if is_busy { pods } else { &[] }, &queue, outsiders, config, now),
        );
        let outcomes = candidates.into_iter().zip(inventories).zip(queue).zip(decisions);
        let outcomes = outcomes.map(|(((candidate, inventory), queued), decision)| {
            Outcome::new(candidate, inventory, queued, decision)
        });
        Self { outcomes: outcomes.collect(), is_busy, index, config, now }
    }

    /// For each outcome.
    pub(crate) fn placeholder_changes(&self) -> Vec<placeholders::group::Changes> {
        placeholders::changes(&self.outcomes, &self.index, self.config, self.now)
    }

    /// What the verdicts want stored.
    pub fn entries(&self) -> Vec<Entry> {
        self.outcomes.iter().map(|outcome| outcome.verdict().entry.clone()).collect()
    }

    /// See [`gates::writes`].
    pub fn writes(&self, granted: &[Entry]) -> Writes {
        gates::writes(&self.outcomes, granted, &self.index, self.config, self.now)
    }
}

/// After an uninstall, every JobSet is admitted with no domains.
fn let_go(candidate: Candidate, now: Time) -> Outcome {
    let gated =
        candidate.workload.pods().values().filter(|pod| !pod.is_over() && candidate.needs_ungating(pod));
    let inventory =
        Inventory { gated: gated.map(|pod| (pod.clone(), None)).collect(), ..Inventory::default() };
    let queued = QueuedJobSet { policy: Policy::Off, ..QueuedJobSet::default() };
    let mut decision = Decision::new(&queued, now);
    decision.add(&queued, vec![Proposal::Admit(Vec::new()), Proposal::Note(Note::Uninstalled)]);
    Outcome::new(candidate, inventory, queued, decision)
}
