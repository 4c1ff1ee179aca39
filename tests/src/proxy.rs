//! A TCP proxy on loopback, for a link to a standalone server that fails on request.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

use crate::scripts::Gang;

pub struct Proxy {
    address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    drops_answers: bool,
    refuses: bool,
    /// Both ends of every connection.
    open: Vec<TcpStream>,
}

impl Proxy {
    pub fn to(server: &str) -> Self {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_owned());
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| _ = connect(client, &server, &state))
        });
        proxy
    }

    /// The agent that `start` starts goes through the proxy.
    pub fn in_front_of<T>(&self, gang: &mut Gang, start: impl FnOnce(&Gang) -> T) -> T {
        let direct = std::mem::replace(&mut gang.server.address, self.address.clone());
        let agent = start(gang);
        gang.server.address = direct;
        agent
    }

    /// From now on the agent hears nothing, not even that the server has gone.
    pub fn drop_answers(&self) {
        self.state.lock().drops_answers = true;
    }

    /// Closes every connection, and takes no more.
    pub fn refuse(&self) {
        self.replace(State { refuses: true, ..State::default() });
    }

    /// Closes every connection, and serves new ones faithfully.
    pub fn reset(&self) {
        self.replace(State::default());
    }

    fn replace(&self, state: State) {
        let old = std::mem::replace(&mut *self.state.lock(), state);
        old.open.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}

fn connect(mut client: TcpStream, server: &str, state: &Arc<Mutex<State>>) -> io::Result<()> {
    let (mut locked, state) = (state.lock(), state.clone());
    if locked.refuses {
        return Ok(());
    }
    let mut server = TcpStream::connect(server)?;
    locked.open.extend([client.try_clone()?, server.try_clone()?]);
    let (mut requests, mut to_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || io::copy(&mut requests, &mut to_server).and(to_server.shutdown(Shutdown::Write)));
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = server.read(&mut buffer) {
            if !state.lock().drops_answers {
                let _ = client.write_all(&buffer[..length]);
            }
        }
    });
    Ok(())
}
