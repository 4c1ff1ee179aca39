//! Whether a JobSet could run beside others, by trying every way to put its pods on the nodes.

use crate::{
    cluster::Cluster,
    spec::{After, PartSpec, Rule},
    table::Id,
};

/// What is left of a node.
struct Room {
    pool: &'static str,
    cpus: u32,
    /// Of the pods on it.
    rules: Vec<Rule>,
}

/// For a JobSet that wants no domains. It may preempt the pods of `others`, as the scheduler would let it.
pub fn fits_beside(cluster: &Cluster, id: Id, others: &[Id]) -> bool {
    let spec = &cluster.specs[id];
    let theirs = || others.iter().flat_map(|&other| cluster.live_pods(other).map(|(.., origin)| origin));
    let mut nodes: Vec<_> = cluster
        .machines
        .iter()
        .map(|machine| Room { pool: machine.spec.pool, cpus: machine.spec.cpus, rules: Vec::new() })
        .collect();
    for origin in
        theirs().filter(|it| !spec.preempts || cluster.specs[it.of.jobset].priority >= spec.priority)
    {
        if let Some(node) = origin.node {
            nodes[node].cpus -= cluster.part(origin.of).cpus;
            nodes[node].rules.extend(cluster.part(origin.of).rule);
        }
    }
    let charged = theirs().filter(|it| cluster.specs[it.of.jobset].namespace == spec.namespace).count();
    let mut stages = spec.parts.chunk_by(|_, next| !matches!(next.after, Some(After::Complete(_))));
    stages.all(|parts| {
        let pods = parts.iter().flat_map(|part| vec![part; (part.slices * part.width) as usize]);
        let pods: Vec<_> = pods.collect();
        charged + pods.len() <= cluster.quota && fits(&pods, &mut nodes)
    })
}

fn fits(pods: &[&PartSpec], nodes: &mut [Room]) -> bool {
    let Some((part, rest)) = pods.split_first() else { return true };
    (0..nodes.len()).any(|node| {
        let Room { pool, cpus, rules } = &mut nodes[node];
        let is_excluded = part.rule.is_some_and(|rule| rule.allows_one_per_node() && rules.contains(&rule));
        if *cpus < part.cpus || is_excluded || part.pool.is_some_and(|wanted| wanted != *pool) {
            return false;
        }
        let before = rules.len();
        *cpus -= part.cpus;
        rules.extend(part.rule);
        let rest_fits = fits(rest, nodes);
        nodes[node].cpus += part.cpus;
        nodes[node].rules.truncate(before);
        rest_fits
    })
}
