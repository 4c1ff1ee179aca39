//! The one place where proposals become a verdict.

use std::collections::BTreeSet;

use barrier_core::Time;
use barrier_kube::admission::{AfterYield, Entry};

use crate::model::{
    jobset::{Activity, QueuedJobSet},
    proposal::{Deletion, Proposal, Verdict},
    reasons::{Holding, YieldCause},
};

/// A JobSet's proposals so far, and their verdict. Only a further proposal can change the verdict.
pub struct Decision {
    proposals: Vec<Proposal>,
    verdict: Verdict,
    now: Time,
}

impl Decision {
    pub fn new(jobset: &QueuedJobSet, now: Time) -> Self {
        Self { proposals: Vec::new(), verdict: settle(jobset, &[], now), now }
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    pub fn add(&mut self, jobset: &QueuedJobSet, proposals: Vec<Proposal>) {
        if !proposals.is_empty() {
            self.proposals.extend(proposals);
            self.verdict = settle(jobset, &self.proposals, self.now);
        }
    }
}

/// The precedence, from the highest:
///
/// 1. `Postpone` lets the JobSet gain nothing and not yield. Claims that it has given up stay so, as a JobSet behind
///    may have taken them.
/// 2. `Agreed` repeats a yield that is under way.
/// 3. `Yield` takes the JobSet's admission and claims, and voids all that they would have led to.
/// 4. `FinishYield` voids a `Move`.
/// 5. Any `Gate` voids an `Admit`.
///
/// Gates, notes and demands for nodes add up. Of two proposals of any other kind, the later one counts.
fn settle(jobset: &QueuedJobSet, proposals: &[Proposal], now: Time) -> Verdict {
    let mut verdict =
        Verdict { entry: jobset.entry.clone(), memory: jobset.memory.clone(), ..Verdict::default() };
    let (mut claims, mut cause, mut is_yielding, mut postponed, mut agreed) = (None, None, false, None, None);
    for proposal in proposals {
        match proposal {
            Proposal::Admit(wanted) => claims = Some(wanted),
            Proposal::Gate(reason) => verdict.gated_for.push(reason.clone()),
            Proposal::Reserve(reservation) => verdict.reservation.clone_from(reservation),
            Proposal::Close(nodes) => verdict.closed_nodes = Some(nodes.clone()),
            Proposal::Evict(victims) => verdict.victims = Some(victims.clone()),
            Proposal::AskForNodes(demands) => verdict.demands.extend_from_slice(demands),
            Proposal::Avoid(nodes) => verdict.avoided_nodes.clone_from(nodes),
            Proposal::Spares(plans) => verdict.spares.clone_from(plans),
            Proposal::Offer(ways_out) => verdict.ways_out.clone_from(ways_out),
            Proposal::Yield(why) => cause = Some(why),
            Proposal::FinishYield => is_yielding = true,
            Proposal::Move(owners, why) => {
                verdict.deletion = Some(Deletion::Move(owners.clone(), why.clone()))
            }
            Proposal::EndWait(next) => {
                verdict.entry.after_yield = next.as_ref().map(|next| AfterYield::WaitFor(next.uid.clone()))
            }
            Proposal::Unpark => verdict.entry.parked = None,
            Proposal::PauseRelease(gang) => {
                (verdict.is_release_paused, verdict.displaced) = (true, gang.clone())
            }
            Proposal::Remember(memory) => verdict.memory.clone_from(memory),
            Proposal::Place(place) => verdict.place = Some(*place),
            Proposal::Lacks(shortage) => verdict.shortage = Some(shortage.clone()),
            Proposal::Note(note) => verdict.notes.push(note.clone()),
            Proposal::Postpone(why) => postponed = Some(why),
            Proposal::Agreed(earlier) => agreed = Some(earlier),
        }
    }
    verdict.entry.has_run |= !jobset.suspended && jobset.has_run();
    if verdict.is_gated() {
        keep_only_pinned_claims(jobset, &mut verdict.entry);
    } else if let Some(claims) = claims {
        (verdict.entry.admitted, verdict.entry.claims) = (true, claims.clone());
    }
    if !jobset.suspended && (verdict.entry.admitted || verdict.entry.yields > 0) {
        verdict.entry.priority = jobset.priority;
    }
    match (postponed, agreed, cause) {
        (Some(why), ..) => {
            let mut entry = jobset.entry.clone();
            entry.narrow(Some(&verdict.entry));
            Verdict { notes: Vec::from_iter(why.clone()), ..with_only(entry, verdict) }
        }
        (_, Some(earlier), _) => Verdict::clone(earlier),
        (.., Some(cause)) => {
            let entry = after_yield(jobset, cause, now);
            Verdict { deletion: Some(Deletion::Yield(cause.clone())), ..with_only(entry, verdict) }
        }
        _ if is_yielding => Verdict { deletion: Some(Deletion::FinishYield), displaced: None, ..verdict },
        _ => verdict,
    }
}

/// A verdict with this entry, which keeps only what holds whatever becomes of the JobSet's admission.
fn with_only(
    entry: Entry,
    Verdict { memory, reservation, closed_nodes, avoided_nodes, is_release_paused, .. }: Verdict,
) -> Verdict {
    Verdict {
        entry,
        memory,
        reservation,
        closed_nodes,
        avoided_nodes,
        is_release_paused,
        ..Verdict::default()
    }
}

fn after_yield(jobset: &QueuedJobSet, cause: &YieldCause, now: Time) -> Entry {
    Entry {
        // A driver that ran alone does not put its JobSet ahead of first starts.
        has_run: jobset.has_run() && jobset.activity != Activity::PartlyStarted,
        priority: jobset.priority,
        yields: jobset.entry.yields.saturating_add(1),
        yielded: Some(now),
        after_yield: Some(
            cause.to().map_or(AfterYield::BackOff, |other| AfterYield::WaitFor(other.uid.clone())),
        ),
        parked: matches!(cause.holding(), Some(Holding::Quota(_))).then_some(now),
        ..Entry::default()
    }
}

/// A JobSet that is gated holds no domain, unless its pods are there already.
fn keep_only_pinned_claims(jobset: &QueuedJobSet, entry: &mut Entry) {
    let owners = jobset.needs.iter().flat_map(|need| &need.owners);
    let pinned: BTreeSet<_> = owners.filter(|owner| owner.pinned).map(|owner| &owner.name).collect();
    entry.claims.retain(|claim| pinned.contains(&claim.owner));
    entry.admitted &= !pinned.is_empty() || jobset.has_started();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        decide::testing::*,
        model::reasons::{GateReason, MoveCause},
    };

    #[test]
    fn the_precedence_holds_in_any_order_of_the_proposals() {
        let (admit, gate) = (Proposal::Admit(vec![claim("a")]), Proposal::Gate(GateReason::Strict));
        let (cause, moves) =
            (YieldCause::LandedBadly, Proposal::Move(Vec::new(), MoveCause::BadNodes(Vec::new())));
        let (yields, postpone) = (Proposal::Yield(cause.clone()), Proposal::Postpone(None));
        let agreed = Proposal::Agreed(Box::new(Verdict {
            deletion: Some(Deletion::FinishYield),
            ..Verdict::default()
        }));
        for (pair, is_admitted, deletion) in [
            ([&admit, &Proposal::Unpark], true, None),
            ([&admit, &gate], false, None),
            ([&moves, &Proposal::FinishYield], false, Some(Deletion::FinishYield)),
            ([&admit, &yields], false, Some(Deletion::Yield(cause.clone()))),
            ([&moves, &yields], false, Some(Deletion::Yield(cause.clone()))),
            ([&yields, &agreed], false, Some(Deletion::FinishYield)),
            ([&agreed, &postpone], false, None),
            ([&admit, &postpone], false, None),
        ] {
            for proposals in [[pair[0].clone(), pair[1].clone()], [pair[1].clone(), pair[0].clone()]] {
                let verdict = settle(&gated("s", 1), &proposals, NOW);
                let found = (verdict.entry.admitted, verdict.entry.claims.len(), &verdict.deletion);
                assert_eq!(found, (is_admitted, is_admitted.into(), &deletion), "{proposals:?}");
            }
        }
    }

    #[test]
    fn a_postponement_brings_back_no_claim_that_was_given_up() {
        let jobset = gated("s", 1).with(|it| (it.entry.admitted, it.entry.claims) = (true, vec![claim("a")]));
        for (proposal, claims) in [
            (Proposal::Unpark, vec![claim("a")]),
            (Proposal::Admit(vec![claim("a")]), vec![claim("a")]),
            (Proposal::Admit(vec![claim("b")]), vec![]),
            (Proposal::Gate(GateReason::Strict), vec![]),
        ] {
            let proposals = [proposal, Proposal::Yield(YieldCause::LandedBadly), Proposal::Postpone(None)];
            assert_eq!(settle(&jobset, &proposals, NOW).entry.claims, claims, "{proposals:?}");
        }
    }
}
