//! `make cluster-demo`: the main job in each mode, and once without the barrier.

use barrier_tests::{late_slice, space::Space};

fn main() {
    println!(
        "A JobSet of 2 slices x 2 pods. The second slice's nodes join after the first slice has landed."
    );
    let mut spreads = Vec::new();
    for mode in ["control", "exec", "sidecar", "init"] {
        println!(
            "\n{}",
            if mode == "control" { "without the label".to_owned() } else { format!("mode {mode}") }
        );
        let run = late_slice::run(&Space::new(), mode);
        if !run.message.is_empty() {
            println!("  while it waited: {}", run.message);
        }
        for start in &run.starts {
            let rank = start.0.get("BARRIER_RANK").map_or("-", String::as_str);
            let after = (start.time() - run.starts[0].time()).as_secs_f64() * 1000.0;
            println!("  {:<24} rank {rank}  started at {after:+10.1} ms", &start["POD"]);
        }
        spreads.push((mode, run.spread()));
    }
    println!("\nFirst start to last");
    for (mode, spread) in spreads {
        println!("  {mode:<8} {:>9.1} ms", spread.as_secs_f64() * 1000.0);
    }
}
