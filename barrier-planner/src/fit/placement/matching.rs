//! Bipartite matching of domains to classes of owners that want the same.

/// Gives class `c` up to `wanted[c]` domains, and as many in all as can be. Domains are tried in
/// order and one that is taken stays taken, by some class, so the earliest possible ones are used.
pub fn assign(wanted: &[usize], domains: usize, fits: impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    let mut given = vec![Vec::new(); wanted.len()];
    let mut takers: Vec<Vec<usize>> = Vec::new();
    let mut missing: usize = wanted.iter().sum();
    while missing > 0 && takers.len() < domains {
        let domain = takers.len();
        takers.push((0..wanted.len()).filter(|&class| fits(class, domain)).collect());
        missing -= usize::from(augment(domain, wanted, &takers, &mut given));
    }
    given.iter_mut().for_each(|domains| domains.sort_unstable());
    given
}

/// Searches breadth first for a chain of classes that each take a domain and hand one of theirs on.
fn augment(domain: usize, wanted: &[usize], takers: &[Vec<usize>], given: &mut [Vec<usize>]) -> bool {
    // For each class reached: the domain that it would take, and the class that would give it up.
    let mut offers: Vec<Option<(usize, Option<usize>)>> = vec![None; wanted.len()];
    let mut reached = takers[domain].clone();
    reached.iter().for_each(|&class| offers[class] = Some((domain, None)));
    let mut next = 0;
    while let Some(&class) = reached.get(next) {
        next += 1;
        if given[class].len() < wanted[class] {
            let mut taker = Some(class);
            while let Some((class, (domain, giver))) = taker.and_then(|class| Some((class, offers[class]?))) {
                given[class].push(domain);
                giver.into_iter().for_each(|giver| given[giver].retain(|&kept| kept != domain));
                taker = giver;
            }
            return true;
        }
        for &held in &given[class] {
            for &other in &takers[held] {
                if offers[other].is_none() {
                    offers[other] = Some((held, Some(class)));
                    reached.push(other);
                }
            }
        }
    }
    false
}
