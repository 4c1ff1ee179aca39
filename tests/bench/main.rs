//! `make bench`. docs/performance.md gives the method.
//!
//!   bench PART...     needs BENCH_PROGRAMS, the directory of the shipped programs, and BENCH_JSON

mod admit;
mod agents;
mod chart;
mod failover;
mod fanout;
mod fleet;
mod next_step;
mod place;
mod plan;
mod plug_in;
mod python;
mod queue;
mod records;
mod remedies;
mod report;
mod restart;
mod scale;
mod servers;
mod standalone_restart;
mod start;
mod supervisors;
mod webhook;
mod wire;

use std::env;

use fleet::Limits;
use report::Report;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::crypto::{CryptoProvider, aws_lc_rs};

/// The server's, for the planner that runs in here.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    crypto().install_default().unwrap();
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    for part in env::args().skip(1) {
        let run: fn(&mut Report) = match part.as_str() {
            "floor-server" => return fanout::serve_floor(),
            "release" => fanout::release,
            "ranks" => fanout::ranks,
            "plan" => plan::run,
            "queue" => queue::run,
            "torchrun" => standalone_restart::against_torchrun,
            "restart-growth" => standalone_restart::growth,
            "admit" => |report| admit::large(report, Limits::Default),
            "admit-small" => |report| admit::small(report, Limits::Default),
            "lifted" => |report| {
                [admit::large, admit::small, place::run].iter().for_each(|it| it(report, Limits::Lifted))
            },
            "traffic" => admit::traffic,
            "supervised" => scale::supervised,
            "start" => start::run,
            "restart" => restart::run,
            "remedies" => remedies::run,
            "spares" => remedies::spares,
            "next-step" => next_step::run,
            "jax" => next_step::jax,
            "python" => python::run,
            "crowded-host" => standalone_restart::crowded_host,
            "webhook" => webhook::run,
            "verbs" => plug_in::small,
            "verbs-pods" => plug_in::many_pods,
            "verbs-jobsets" => plug_in::many_jobsets,
            "verbs-rescue" => plug_in::rescues,
            "output" => restart::output,
            "failover" => failover::run,
            "place" => |report| place::run(report, Limits::Default),
            "many" => scale::many,
            "scale" => scale::run,
            "table" => return Report::open().print(),
            "chart" => return print!("{}", chart::draw(&Report::open())),
            other => panic!("no part is named {other}"),
        };
        eprintln!("-- {part}");
        run(&mut Report::open());
    }
}

/// Only the key exchange that the server picks. A client would also make a P-384 key, for nothing.
fn crypto() -> CryptoProvider {
    CryptoProvider { kx_groups: vec![aws_lc_rs::kx_group::X25519MLKEM768], ..aws_lc_rs::default_provider() }
}

/// How often each side of a ratio is measured. Fewer than 9 are only for trying something out.
fn rounds() -> usize {
    env::var("ROUNDS").map_or(9, |rounds| rounds.parse().unwrap())
}
