//! Picks what the status says that a JobSet lacks.

use crate::{
    decide::{facts::Facts, turn::Turn},
    model::{proposal::Proposal, reasons::Shortage},
};

pub fn propose(facts: &Facts, turn: &Turn, is_gated: bool) -> Vec<Proposal> {
    let jobset = &facts.jobsets[turn.index];
    let room = turn.estimate.fit.lack().map(|lack| Shortage::Room(lack.to_owned()));
    let shortage = if turn.is_queued {
        let pods = jobset.missing_pods().filter(|_| !jobset.entry.admitted);
        let quota = turn.lacking_quota.clone().filter(|_| is_gated || jobset.lacks_quota());
        pods.or(jobset.missing_volume.clone().map(Shortage::Volume)).or(room).or(quota.map(Shortage::Quota))
    } else {
        room.filter(|_| is_gated)
    };
    shortage.map(Proposal::Lacks).into_iter().chain(turn.place.map(Proposal::Place)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::testing::*;

    #[test]
    fn the_status_names_missing_pods_then_a_volume_then_room() {
        let with_volume = |jobset: crate::model::jobset::QueuedJobSet| {
            jobset.with(|it| it.missing_volume = Some("data".into()))
        };
        let lacks = |shortage| vec![Proposal::Lacks(shortage), Proposal::Place(1)];
        check(
            |given| given.turn(|facts, turn| propose(facts, turn, false)),
            [
                ("nothing", given(&["a1"], [gated("s", 1)]), vec![]),
                ("room", given(&["a1"], [gated("s", 3)]), lacks(Shortage::Room("needs 2 cpu more".into()))),
                (
                    "a volume",
                    given(&["a1"], [with_volume(gated("s", 3))]),
                    lacks(Shortage::Volume("data".into())),
                ),
                (
                    "a pod",
                    given(&["a1"], [with_volume(gated("s", 3).short_of(1))]),
                    lacks(Shortage::PodsOverQuota(1)),
                ),
            ],
        );
    }
}
