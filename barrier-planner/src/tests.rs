//! One pass on a snapshot, for states that a real cluster passes through too quickly to be caught in.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use barrier_core::Time;
use barrier_kube::{
    admission::{Claim, Creation, Entry},
    api::{job::Job, jobset::JobSet, node::Node, pod::Pod},
    call::{ApiCall, Reply, Response},
    fenced::Verb,
    testing::yaml,
    workload::{Workload, WorkloadId, catalog::Catalog},
};

use crate::{
    Candidate, Effect, Input, Pass, Planner, PlannerConfig, Snapshot,
    model::{jobset::Activity, proposal::Verdict},
    read::snapshot::Observed,
};

const YIELD_AFTER: Duration = Duration::from_secs(60);
const GATE: &str = "schedulingGates: [{name: jobset-barrier.dev/admission}]";
const WHOLE_NODE: &str = "containers: [{resources: {requests: {cpu: 1}}}]";
/// It counts only for a pod that has neither our gate nor a node.
const REFUSED: &str = "status: {conditions: [{reason: Unschedulable}]}";
const BY_POOL: &str = "jobset-barrier.dev/exclusive-topology: pool";
const STRICT: &str = "jobset-barrier.dev/admission: strict";
const AFTER_DATA: &str = "dependsOn: [{name: data, status: Complete}]";

/// Nodes of one CPU. Each name's first letter is its pool.
fn nodes(names: &[&str]) -> Vec<Arc<Node>> {
    let status = "status: {allocatable: {cpu: 1, pods: 9}, conditions: [{type: Ready, status: 'True'}]}";
    names
        .iter()
        .map(|name| {
            Arc::new(yaml(&format!(
                "{{metadata: {{name: {name}, labels: {{pool: {}}}}}, {status}}}",
                &name[..1]
            )))
        })
        .collect()
}

fn part(name: &str, pods: u32, annotations: &str, pod: &str, more: &str) -> String {
    let template = format!(
        "{{metadata: {{annotations: {{{annotations}}}}}, spec: {{parallelism: {pods}, template: {{spec: {{{pod}}}}}}}}}"
    );
    format!("{{name: {name}, template: {template}, {more}}}")
}

fn gated() -> String {
    format!("{GATE}, {WHOLE_NODE}")
}

fn on(node: &str) -> String {
    format!("nodeName: {node}, {WHOLE_NODE}")
}

/// A JobSet whose Jobs of these names exist, each with pods of these specs.
fn candidate(name: &str, parts: &[String], jobs: &[(&str, &[String])]) -> Candidate {
    let jobset: Arc<JobSet> = Arc::new(yaml(&format!(
        "{{metadata: {{name: {name}, uid: {name}}}, spec: {{replicatedJobs: [{}]}}}}",
        parts.join(", ")
    )));
    let mut workload = Workload::new(jobset.clone());
    for (job, pods) in jobs {
        let labels = format!(
            "labels: {{jobset.sigs.k8s.io/replicatedjob-name: {job}, jobset.sigs.k8s.io/job-index: '0', jobset.sigs.k8s.io/jobset-uid: {name}}}"
        );
        let width =
            jobset.spec.replicated_jobs.iter().find(|template| template.name == *job).unwrap().job().width();
        workload.set_job(
            format!("{name}-{job}").into(),
            Some(yaml(&format!(
                "{{metadata: {{uid: {name}-{job}, {labels}}}, spec: {{parallelism: {width}}}}}"
            ))),
        );
        let owner = format!(
            "ownerReferences: [{{apiVersion: batch/v1, kind: Job, name: {job}, uid: {name}-{job}, controller: true}}]"
        );
        for (index, spec) in pods.iter().enumerate() {
            workload.set_pod(format!("{job}-{index}").into(), Some(yaml(&format!("{{metadata: {{name: {job}-{index}, {labels}, {owner}}}, spec: {{restartPolicy: Never, {spec}}}, {REFUSED}}}"))));
        }
    }
    Candidate { id: WorkloadId::of(&jobset), workload: Arc::new(workload), ..Candidate::default() }
}

fn plain_jobs_pod(spec: String) -> Vec<Arc<Pod>> {
    candidate("etl", &[part("etl", 1, "", "", "")], &[("etl", &[spec])])
        .workload
        .pods()
        .values()
        .cloned()
        .collect()
}

/// Each verdict, with the number of gates that it lifts.
fn outcomes(
    nodes: Vec<Arc<Node>>,
    mut pods: Vec<Arc<Pod>>,
    candidates: Vec<Candidate>,
) -> Vec<(Verdict, usize)> {
    pods.extend(candidates.iter().flat_map(|candidate| candidate.workload.pods().values().cloned()));
    let config = PlannerConfig::new(vec!["pool".into()], YIELD_AFTER);
    let catalog = Catalog::default();
    let pass = Pass::decide(&nodes, &pods, &catalog, candidates, &config, Time::from_secs(9000));
    let writes = pass.writes(&pass.entries());
    pass.outcomes
        .into_iter()
        .zip(writes.ungates)
        .map(|(outcome, ungates)| (outcome.verdict().clone(), ungates.len()))
        .collect()
}

fn verdicts(nodes: Vec<Arc<Node>>, pods: Vec<Arc<Pod>>, candidates: Vec<Candidate>) -> Vec<Verdict> {
    outcomes(nodes, pods, candidates).into_iter().map(|(verdict, _)| verdict).collect()
}

fn set_suspend(candidate: &mut Candidate, suspend: bool) {
    let mut jobset = JobSet::clone(candidate.workload.jobset());
    jobset.spec.suspend = suspend;
    Arc::make_mut(&mut candidate.workload).set_jobset(jobset.into());
}

fn verdict(nodes: Vec<Arc<Node>>, pods: Vec<Arc<Pod>>, candidate: Candidate) -> Verdict {
    verdicts(nodes, pods, vec![candidate]).remove(0)
}

fn pools(verdict: &Verdict) -> Vec<&str> {
    verdict.entry.claims.iter().map(|claim| claim.value.as_str()).collect()
}

fn admitted() -> Entry {
    Entry { admitted: true, ..Entry::default() }
}

#[test]
fn a_stage_whose_jobs_do_not_exist_yet_still_avoids_a_pool_in_use() {
    let parts = [part("data", 1, "", &gated(), ""), part("w", 1, BY_POOL, &gated(), AFTER_DATA)];
    let mut train = Candidate { entry: admitted(), ..candidate("train", &parts, &[("data", &[])]) };
    let mut data = Job::clone(&train.workload.jobs()["train-data"]);
    data.status.conditions = yaml("[{type: Complete, status: 'True'}]");
    Arc::make_mut(&mut train.workload).set_job("train-data".into(), Some(data.into()));
    assert_eq!(pools(&verdict(nodes(&["a1", "b1"]), plain_jobs_pod("nodeName: a1".into()), train)), ["b"]);
}

#[test]
fn a_slice_leaves_the_pool_that_the_jobsets_other_pods_need() {
    let head = format!("{}, nodeSelector: {{pool: a}}", gated());
    let parts = [part("head", 1, "", &head, ""), part("w", 1, BY_POOL, &gated(), "")];
    let train = candidate("train", &parts, &[("head", &[head]), ("w", &[gated()])]);
    assert_eq!(pools(&verdict(nodes(&["a1", "b1", "b2"]), Vec::new(), train)), ["b"]);
}

#[test]
fn a_pool_that_admission_put_into_a_pods_selector_is_kept_to() {
    let train = candidate(
        "train",
        &[part("w", 1, BY_POOL, &gated(), "")],
        &[("w", &[format!("{}, nodeSelector: {{pool: b}}", gated())])],
    );
    assert_eq!(pools(&verdict(nodes(&["a1", "b1"]), Vec::new(), train)), ["b"]);
}

#[test]
fn a_gang_whose_domain_has_shrunk_yields_once_another_would_fit() {
    let claims =
        vec![Claim { owner: "w-0".into(), key: "pool".into(), value: "a".into(), since: Time::default() }];
    let yields = |names| {
        let train = candidate(
            "train",
            &[part("w", 2, BY_POOL, &gated(), "")],
            &[("w", &[on("a1"), WHOLE_NODE.into()])],
        );
        verdict(
            nodes(names),
            Vec::new(),
            Candidate {
                entry: Entry { claims: claims.clone(), ..admitted() },
                stalled: YIELD_AFTER,
                ..train
            },
        )
        .yields_now()
    };
    assert_eq!([yields(&["a1"]), yields(&["a1", "b1", "b2"])], [false, true]);
}

#[test]
fn a_yield_that_was_stored_and_not_carried_out_is_finished_if_a_coordinator_can_hold_the_gang() {
    let entry = Entry { yields: 1, yielded: Some(Time::from_secs(8999)), ..Entry::default() };
    for (activity, is_finished) in
        [(Activity::NotStarted, true), (Activity::Unknown, false), (Activity::Started, false)]
    {
        let train =
            candidate("train", &[part("w", 2, "", &gated(), "")], &[("w", &[on("a1"), WHOLE_NODE.into()])]);
        let verdict =
            verdict(nodes(&["a1"]), Vec::new(), Candidate { entry: entry.clone(), activity, ..train });
        assert_eq!((verdict.yields_now(), verdict.entry.yields), (is_finished, 1));
    }
}

#[test]
fn a_skipped_jobs_pod_does_not_make_a_queued_jobset_partly_scheduled() {
    let parts = [part("dashboard", 1, "", WHOLE_NODE, ""), part("w", 1, STRICT, &gated(), "")];
    let train = Candidate {
        stalled: YIELD_AFTER,
        ..candidate("train", &parts, &[("dashboard", &[on("a1")]), ("w", &[gated()])])
    };
    let verdict = verdict(nodes(&["a1", "a2"]), plain_jobs_pod(on("a2")), train);
    assert_eq!((verdict.yields_now(), verdict.place), (false, Some(1)));
}

/// Which of two JobSets gets the one node, the second being the younger.
fn first_of(older: Candidate, younger: Candidate) -> usize {
    let verdicts = verdicts(nodes(&["a1"]), Vec::new(), vec![older, younger]);
    assert_ne!(verdicts[0].entry.admitted, verdicts[1].entry.admitted);
    verdicts[1].entry.admitted.into()
}

fn waiter(name: &str, priority: i32, has_run: bool) -> Candidate {
    let pod = format!("{}, priority: {priority}", gated());
    let entry = Entry { has_run, ..Entry::default() };
    Candidate { entry, ..candidate(name, &[part("w", 1, "", &gated(), "")], &[("w", &[pod])]) }
}

#[test]
fn the_order_is_priority_then_restarts_then_age() {
    assert_eq!(first_of(waiter("a", 0, false), waiter("b", 0, false)), 0);
    assert_eq!(first_of(waiter("a", 0, false), waiter("b", 0, true)), 1);
    assert_eq!(first_of(waiter("a", 0, true), waiter("b", 1, false)), 1);
    assert_eq!(first_of(waiter("a", -1, true), waiter("b", -2, true)), 0);
}

#[test]
fn a_jobset_that_is_being_suspended_is_ahead_of_nobody() {
    let mut urgent = waiter("a", 9, false);
    set_suspend(&mut urgent, true);
    assert_eq!(first_of(urgent, waiter("b", 0, false)), 1);
}

#[test]
fn a_jobset_that_is_being_suspended_keeps_its_domain_and_gains_nothing() {
    let pass = |suspend, entry: &Entry| {
        let mut train = candidate("train", &[part("w", 1, BY_POOL, &gated(), "")], &[("w", &[gated()])]);
        set_suspend(&mut train, suspend);
        train.entry = entry.clone();
        let (verdict, lifts) = outcomes(nodes(&["a1"]), Vec::new(), vec![train]).remove(0);
        (verdict.entry, lifts)
    };
    let queued = Entry::default();
    let (placed, lifts) = pass(false, &queued);
    assert_eq!((placed.claims.len(), lifts), (1, 1));
    for entry in [queued, placed] {
        assert_eq!(pass(true, &entry), (entry, 0));
    }
}

#[test]
fn followers_that_quota_refuses_count_once_their_leader_is_bound() {
    let parts = [part("w", 2, "alpha.jobset.sigs.k8s.io/exclusive-topology: pool", &gated(), "")];
    let half = |name: &str, node| {
        let refusals = [(format!("{name}-w").into(), Creation::OverQuota)].into();
        Candidate {
            entry: admitted(),
            stalled: YIELD_AFTER,
            refusals,
            ..candidate(name, &parts, &[("w", &[on(node)])])
        }
    };
    let verdicts = verdicts(
        nodes(&["a1", "a2", "b1", "b2"]),
        Vec::new(),
        vec![half("first", "a1"), half("second", "b1")],
    );
    assert_eq!([0, 1].map(|index| verdicts[index].entry.parked.is_some()), [false, true]);
}

#[test]
fn a_drivers_priority_does_not_preempt_for_its_workers() {
    let fits = |driver: i32, worker: i32| {
        let (driver, worker) =
            (format!("{GATE}, priority: {driver}"), format!("{}, priority: {worker}", gated()));
        let parts = [part("driver", 1, STRICT, &driver, ""), part("w", 1, STRICT, &worker, "")];
        let train = candidate("train", &parts, &[("driver", &[driver]), ("w", &[worker])]);
        verdict(nodes(&["a1"]), plain_jobs_pod(on("a1")), train).entry.admitted
    };
    assert_eq!([fits(1000, 0), fits(0, 1000)], [false, true]);
}

/// How long after a pass the next is due, beside 3,000 other pods, with no change and with one.
fn pauses_with(pod: String) -> [Duration; 2] {
    let ours = candidate("train", &[part("w", 1, "", &gated(), "")], &[("w", &[pod])]);
    let mut pods = vec![plain_jobs_pod(on("b1")).remove(0); 2999];
    pods.extend(ours.workload.pods().values().cloned());
    let observed = || Observed {
        id: ours.id.clone(),
        workload: ours.workload.clone(),
        is_candidate: true,
        refusals: BTreeMap::new(),
        bad_nodes: Vec::new(),
        last_choice: None,
        error_since: None,
        node_promised: None,
    };
    let now = Time::from_secs(9000);
    let mut planner = Planner::new(PlannerConfig::new(Vec::new(), YIELD_AFTER), "ledger", 1, now);
    for _ in 0..3 {
        while let Some(effect) = planner.poll() {
            let Effect::Call(request) = effect else { continue };
            let response = match &request {
                ApiCall::Ledger(step) if step.verb == Verb::Read => Response::Absent,
                ApiCall::Ledger(step) => Response::Ledger(Box::new((*step.object).clone())),
                _ => Response::Done,
            };
            planner.handle(Input::Reply(Reply { request, result: Ok(response) }), now);
        }
        let (nodes, pods, workloads) = (nodes(&["a1", "b1"]), pods.clone(), vec![observed()]);
        let snapshot =
            Snapshot { nodes, pods, placeholders: Vec::new(), catalog: Catalog::default(), workloads };
        planner.handle(Input::Snapshot(snapshot), now);
    }
    let unchanged = planner.deadline().since(now);
    planner.handle(Input::Changed, now);
    [unchanged, planner.deadline().since(now)]
}

#[test]
fn a_large_cluster_is_looked_at_less_often_only_while_nothing_changes_and_no_pod_waits() {
    let second = Duration::from_secs(1);
    let [quiet, changed] = pauses_with(on("a1"));
    assert!(quiet == 3 * second && changed <= second, "{quiet:?} {changed:?}");
    assert!(pauses_with(WHOLE_NODE.into())[0] <= second);
}
