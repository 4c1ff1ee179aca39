//! Ranks that keep in step, and get a value from rank 0 at each:
//!
//!     barrier-server --standalone &
//!     for id in a b; do
//!       barrier-agent exec --server 127.0.0.1:7600 --gang demo --size 2 --member $id -- steps 3 &
//!     done

use std::{env, error::Error, time::Duration};

use barrier_client::{Barrier, Setup};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let steps: u32 = env::args().nth(1).map_or(Ok(3), |steps| steps.parse())?;
    let rank = Setup::from_env().await?.connect()?;
    let me = rank.info().rank;
    for step in 0..steps {
        let barrier = Barrier::named("step").timeout(Duration::from_secs(120));
        let value = rank.wait(barrier.value(format!("step {step} of rank {me}"))).await?;
        println!("rank {me} got {}", String::from_utf8_lossy(&value));
    }
    Ok(())
}
