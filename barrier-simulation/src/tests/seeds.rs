//! Runs a check for many seeds. `SEEDS=1000` says how many, and `SEED=7` repeats one. Both together give a range.

use std::{collections::BTreeMap, env, ops::Range, panic, sync::Mutex, thread};

use crate::model::Broken;

const LISTED_FAILURES: usize = 5;

pub fn seeds(default: u64) -> Range<u64> {
    let number = |name| env::var(name).ok().map(|text: String| text.parse::<u64>().unwrap());
    let (first, count) = number("SEED").map_or((0, default), |seed| (seed, 1));
    first..first + number("SEEDS").unwrap_or(count)
}

/// Panics with the first few seeds that fail, and with how the first of them did.
pub fn for_each_seed<T: Send>(
    seeds: Range<u64>,
    run: impl Fn(u64) -> Result<T, Broken> + Sync + panic::RefUnwindSafe,
) -> Vec<T> {
    let (threads, failures) =
        (thread::available_parallelism().map_or(1, usize::from), Mutex::new(BTreeMap::new()));
    let check = |seed| {
        let result = panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| Err("it panicked".into()));
        result.map_err(|broken| failures.lock().unwrap().insert(seed, broken)).ok()
    };
    let results = thread::scope(|scope| {
        let work = |first| {
            let share = seeds.clone().skip(first).step_by(threads);
            let share = share.take_while(|_| failures.lock().unwrap().len() < LISTED_FAILURES);
            scope.spawn(move || share.filter_map(check).collect::<Vec<_>>())
        };
        let workers: Vec<_> = (0..threads).map(work).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let failures = failures.into_inner().unwrap();
    if let Some((seed, broken)) = failures.first_key_value() {
        panic!("seeds {:?} fail. SEED={seed}: {broken}", failures.keys());
    }
    results
}

/// The median, the 99th percentile and the largest.
pub fn percentiles<T: Copy + Ord>(mut values: Vec<T>) -> [T; 3] {
    values.sort_unstable();
    [50, 99, 100].map(|percent| values[(values.len() - 1) * percent / 100])
}
