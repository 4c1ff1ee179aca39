//! A coordinator without Kubernetes: members name their gang and its size.

mod driver;
mod gang;
mod journal;
mod seating;
mod supervised;

use std::{collections::HashMap, fs, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use barrier_core::{
    gang::{Membership, Report, record::MAX_SEATS},
    restart::round_is_over,
    token,
};
use barrier_kube::api::names::PORT;
use barrier_proto::v1::{Attach, JoinRequest, Supervisor};
use gang::StandaloneGang;
use journal::Journal;
use parking_lot::Mutex;
use supervised::GangOptions;
use tokio::sync::Notify;
use tonic::Status;

use crate::{
    cli::Cli,
    clock, process,
    rpc::{
        grpc::{self, Backend, Caller},
        join_streams::JoinStream,
        listen::{self, Transport},
        rank_groups::{Attachment, RankGroups, RankInfo},
        supervise::{OrderSender, Orders, Supervised},
        tls,
    },
};

const MAX_GANGS: usize = 10_000;
/// At that limit, the gangs that have been idle longest make way, this many at a time.
const FORGOTTEN_AT_ONCE: usize = 500;

pub async fn run(Cli { listen: address, alone, .. }: Cli) -> anyhow::Result<()> {
    let termination = process::termination()?;
    let token = alone
        .token_file
        .as_deref()
        .map(read)
        .transpose()?
        .or(alone.token)
        .map(|token| token.trim().to_owned());
    let is_sendable =
        |token: &String| !token.is_empty() && token.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    ensure!(
        token.as_ref().is_none_or(is_sendable),
        "the token must be one line of ASCII text, and not empty"
    );
    let listener = listen::bind(Some(&address.unwrap_or(format!("127.0.0.1:{PORT}"))), PORT).await?;
    let address = listener.local_addr()?;
    let shortest = if alone.tls_cert.is_some() { 1 } else { token::SHORTEST };
    ensure!(
        address.ip().to_canonical().is_loopback()
            || token.as_ref().is_some_and(|token| token.len() >= shortest),
        "other hosts can reach {address}, so it needs a token of {} characters or more: \
         make one with `openssl rand -hex 16 >token`, and pass --token-file token here and to each agent",
        token::SHORTEST
    );
    let transport = match alone.tls_cert.zip(alone.tls_key) {
        Some((chain, key)) => {
            Transport::Tls(tls::Served::new(tls::certified_key(&read(&chain)?, &read(&key)?)?).acceptor()?)
        }
        // Also with no token, so that a member that has one learns of its mistake.
        None => {
            let key = tls::key_of_token(token.as_deref().unwrap_or_default())?;
            Transport::TlsBeyondLoopback(tls::Served::new(key).acceptor()?)
        }
    };
    let routes = grpc::routes(Arc::new(Standalone {
        token,
        gangs: Mutex::default(),
        journal: Arc::new(Journal::open(address, clock::now())),
        rank_groups: RankGroups::new(MAX_GANGS),
    }))
    .await?;
    tracing::info!("listening on {address}");
    tokio::select! {
        never = listen::serve(listener, transport, routes) => match never {},
        () = termination => Ok(()),
    }
}

fn read(path: &Path) -> anyhow::Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

struct Standalone {
    token: Option<String>,
    gangs: Mutex<HashMap<String, Arc<Entry>>>,
    journal: Arc<Journal>,
    rank_groups: RankGroups,
}

struct Entry {
    /// `None` once it has been forgotten.
    gang: Mutex<Option<StandaloneGang>>,
    changed: Notify,
}

struct SupervisedMember {
    server: Arc<Standalone>,
    caller: supervised::Caller,
    entry: Option<Arc<Entry>>,
}

impl Backend for Standalone {
    type Supervised = SupervisedMember;

    fn journal(&self) -> Option<u64> {
        Some(self.journal.id())
    }

    async fn seat(self: &Arc<Self>, caller: Caller, request: JoinRequest) -> Result<JoinStream, Status> {
        self.authenticate(caller.token.as_deref())?;
        caller.permit.authenticated();
        check_member(&request.member, request.size)?;
        let (entry, joined) =
            self.with_gang(&request.gang, |gang| gang.join(&request, caller.address, clock::now()))?;
        let (ticket, mut wait) = joined?;
        wait.on_close = ticket.map(|ticket| {
            Box::new(move || {
                if let Some(gang) = &mut *entry.gang.lock() {
                    gang.leave(ticket, clock::now());
                }
                entry.changed.notify_one();
            }) as _
        });
        Ok(wait)
    }

    /// Members are believed as to their ranks, as a restarted coordinator has nothing else to go on.
    async fn attach(&self, caller: Caller, attach: Attach) -> Result<Attachment, Status> {
        self.authenticate(caller.token.as_deref())?;
        caller.permit.authenticated();
        let size = attach.size;
        check_member(&attach.member, size)?;
        let entry = self.gangs.lock().get(&attach.gang).cloned();
        let is_over = |gang: &StandaloneGang| {
            gang.supervised.as_ref().is_some_and(|it| !it.is_idle() && it.is_over(attach.round))
        };
        if entry.is_some_and(|entry| entry.gang.lock().as_ref().is_some_and(is_over)) {
            return Err(Status::aborted(round_is_over(attach.round)));
        }
        let membership = move || Some(Membership { slice_ends: vec![size], ..Membership::default() });
        let (group, name) = (attach.gang.clone(), attach.member.clone());
        self.rank_groups.attach(RankInfo { group, seat: attach.rank, size, name, membership }, &attach)
    }

    async fn supervise(
        self: &Arc<Self>,
        caller: Caller,
        who: Supervisor,
    ) -> Result<(SupervisedMember, Orders), Status> {
        self.authenticate(caller.token.as_deref())?;
        caller.permit.authenticated();
        check_member(&who.member, who.size)?;
        let (options, stream) = (GangOptions::of(&who)?, OrderSender::default());
        let orders = stream.subscribe();
        let caller =
            supervised::Caller { who, options, address: caller.address, stream, role: None, is_spare: false };
        Ok((SupervisedMember { server: self.clone(), caller, entry: None }, orders))
    }
}

impl Supervised for SupervisedMember {
    fn report(&mut self, report: Report, is_spare: bool) -> Result<Option<JoinStream>, Status> {
        self.caller.is_spare = is_spare;
        let name = self.caller.who.gang.clone();
        let (entry, wait) =
            self.server.with_gang(&name, |gang| gang.report(&mut self.caller, report, clock::now()))?;
        self.server.end_stopped_rounds(&name, &entry);
        self.entry = Some(entry);
        wait
    }
}

impl Drop for SupervisedMember {
    fn drop(&mut self) {
        let Some(entry) = &self.entry else { return };
        entry.gang.lock().iter_mut().for_each(|gang| gang.disconnect(&self.caller, clock::now()));
        entry.changed.notify_one();
    }
}

fn check_member(id: &str, size: u32) -> Result<(), Status> {
    if !(1..=MAX_SEATS).contains(&size.into()) {
        return Err(Status::invalid_argument(format!("the size must be from 1 to {MAX_SEATS}")));
    }
    if id.is_empty() {
        return Err(Status::invalid_argument("the member's ID is empty"));
    }
    Ok(())
}

impl Standalone {
    fn authenticate(&self, presented: Option<&str>) -> Result<(), Status> {
        let Some(token) = &self.token else { return Ok(()) };
        let presented = presented.ok_or_else(|| {
            Status::unauthenticated("this coordinator needs its token: set BARRIER_TOKEN or --token-file")
        })?;
        aws_lc_rs::constant_time::verify_slices_are_equal(token.as_bytes(), presented.as_bytes()).map_err(
            |_| Status::unauthenticated("the token is not the one that the coordinator was started with"),
        )
    }

    fn with_gang<T>(
        self: &Arc<Self>,
        name: &str,
        action: impl FnOnce(&mut StandaloneGang) -> T,
    ) -> Result<(Arc<Entry>, T), Status> {
        loop {
            let entry = self.entry(name)?;
            // It may be forgotten between the two steps.
            if let Some(gang) = &mut *entry.gang.lock() {
                entry.changed.notify_one();
                return Ok((entry.clone(), action(gang)));
            }
        }
    }

    fn end_stopped_rounds(&self, name: &str, entry: &Entry) {
        let take =
            |gang: &mut StandaloneGang| Some(std::mem::take(&mut gang.supervised.as_mut()?.stopped_rounds));
        let rounds = entry.gang.lock().as_mut().and_then(take);
        rounds
            .into_iter()
            .flatten()
            .for_each(|round| self.rank_groups.end_round(round, |group| group == name));
    }

    fn entry(self: &Arc<Self>, name: &str) -> Result<Arc<Entry>, Status> {
        let mut gangs = self.gangs.lock();
        if let Some(entry) = gangs.get(name).filter(|entry| entry.gang.lock().is_some()) {
            return Ok(entry.clone());
        }
        if gangs.len() >= MAX_GANGS {
            forget_idle(&mut gangs);
        }
        if gangs.len() >= MAX_GANGS {
            return Err(Status::resource_exhausted(format!(
                "the coordinator is at its limit of {MAX_GANGS} gangs"
            )));
        }
        let entry = Arc::new(Entry {
            gang: Mutex::new(Some(StandaloneGang::new(name, self.journal.clone(), clock::now()))),
            changed: Notify::new(),
        });
        gangs.insert(name.to_owned(), entry.clone());
        tokio::spawn(self.clone().tend(name.to_owned(), entry.clone()));
        Ok(entry)
    }

    /// Announces progress, times the round out, and forgets the gang once it has long been idle.
    async fn tend(self: Arc<Self>, name: String, entry: Arc<Entry>) {
        entry.changed.notified().await;
        loop {
            let (pause, due) = {
                let mut slot = entry.gang.lock();
                let Some(next) = slot.as_mut().and_then(|gang| gang.tick(clock::now())) else {
                    slot.take().into_iter().for_each(StandaloneGang::forget);
                    break;
                };
                next
            };
            self.end_stopped_rounds(&name, &entry);
            clock::until(Some(due.min(clock::now() + pause.max(Duration::from_millis(100))))).await;
            tokio::select! {
                () = entry.changed.notified() => {}
                () = clock::until(Some(due)) => {}
            }
        }
        let mut gangs = self.gangs.lock();
        if gangs.get(&name).is_some_and(|current| Arc::ptr_eq(current, &entry)) {
            gangs.remove(&name);
        }
    }
}

fn forget_idle(gangs: &mut HashMap<String, Arc<Entry>>) {
    let idle_since = |gang: &Option<StandaloneGang>| gang.as_ref()?.idle_since();
    let mut times: Vec<_> = gangs.values().filter_map(|entry| idle_since(&entry.gang.lock())).collect();
    times.sort_unstable();
    let Some(&newest) = times.iter().take(FORGOTTEN_AT_ONCE).next_back() else { return };
    gangs.retain(|_, entry| {
        let mut gang = entry.gang.lock();
        if idle_since(&gang).is_some_and(|since| since <= newest) {
            gang.take().into_iter().for_each(StandaloneGang::forget);
            entry.changed.notify_one();
        }
        gang.is_some()
    });
}
