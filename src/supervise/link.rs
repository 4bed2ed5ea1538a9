//! The socket between a rank's wrapper and its keeper. It is found by name, since a site's
//! sanitizer script may close inherited descriptors, and its closing tells each of the other's death.

use super::events::Event;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::Sender;

/// What the keeper tells the wrapper. The wrapper sends back only signal numbers.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Injected(bool),
    NotStarted {
        code: i32,
        message: String,
    },
    /// A process of the job, to know its Xids by.
    Process(u32),
    Python(PathBuf),
    Escaped(String),
    /// The program's raw wait status.
    Exited(i32),
    Leftovers(Vec<String>),
}

pub enum Heard<T> {
    Connected(Link),
    Said(T),
    Closed,
}

pub struct Link(UnixStream);

impl Link {
    pub fn send(&self, message: &impl Serialize) {
        // If the other side has gone, we hear of it as `Closed`.
        let _ = serde_json::to_string(message)
            .map(|line| (&self.0).write_all((line + "\n").as_bytes()));
    }
}

fn hear<T: DeserializeOwned>(stream: UnixStream, events: &Sender<Event<Heard<T>>>) {
    let messages = BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .filter_map(|line| serde_json::from_str(&line).ok());
    for heard in messages.map(Heard::Said).chain([Heard::Closed]) {
        let _ = events.send(Event::Other(heard));
    }
}

/// Waits in the background for a keeper, and returns the name that it must connect to.
pub fn listen(events: Sender<Event<Heard<News>>>) -> io::Result<String> {
    let name = format!(
        "cutriage-{}-{}",
        std::process::id(),
        jiff::Timestamp::now().as_nanosecond()
    );
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    std::thread::spawn(move || {
        // Any user of the machine can reach an abstract socket.
        let is_ours = |stream: &UnixStream| {
            rustix::net::sockopt::socket_peercred(stream)
                .is_ok_and(|peer| peer.uid == rustix::process::geteuid())
        };
        let Some(stream) = listener.incoming().map_while(Result::ok).find(is_ours) else {
            return;
        };
        drop(listener);
        if let Ok(copy) = stream.try_clone() {
            let _ = events.send(Event::Other(Heard::Connected(Link(copy))));
            hear(stream, &events);
        }
    });
    Ok(name)
}

pub fn connect(name: &str, events: Sender<Event<Heard<i32>>>) -> io::Result<Link> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    let link = Link(stream.try_clone()?);
    std::thread::spawn(move || hear(stream, &events));
    Ok(link)
}
