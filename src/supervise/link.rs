//! The socket between a rank's wrapper and its keeper. It is found by name, since a site's
//! sanitizer script may close inherited descriptors, and its closing tells each of the other's death.

use super::events::Event;
use super::known_processes::Leftovers;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io;
use std::io::{BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;

/// What the keeper tells the wrapper.
#[derive(Debug, Serialize, Deserialize)]
pub enum KeeperMessage {
    Injected(bool),
    NotStarted {
        code: i32,
        message: String,
    },
    /// A process of the job, to know its Xids by.
    Process(u32),
    Python(PathBuf),
    /// A process that did GPU work, or started some, out of the sanitizer's sight.
    Escaped(String),
    /// A process of the job has joined a cluster of this kind.
    JoinedCluster(String),
    /// The job runs a cluster of this kind itself.
    OwnsCluster(String),
    /// The program's raw wait status.
    Exited(i32),
    Leftovers(Leftovers),
    DebugLine(String),
}

/// What the wrapper tells the keeper.
#[derive(Debug, Serialize, Deserialize)]
pub enum WrapperMessage {
    Signal(i32),
}

pub enum LinkEvent<Message> {
    Connected(KeeperSocket),
    Message(Message),
    Closed,
}

#[derive(Clone)]
pub struct KeeperSocket(Arc<UnixStream>);

impl KeeperSocket {
    pub fn send(&self, message: &impl Serialize) {
        // If the other side has gone, we hear of it as `Closed`.
        if let Ok(line) = serde_json::to_string(message) {
            let _ = (&*self.0).write_all((line + "\n").as_bytes());
        }
    }

    /// Turns what arrives into events, until the other side has gone.
    fn receive<Message: DeserializeOwned>(&self, queue: &Sender<Event<LinkEvent<Message>>>) {
        for line in BufReader::new(&*self.0).lines().map_while(Result::ok) {
            if let Ok(message) = serde_json::from_str(&line) {
                let _ = queue.send(Event::Other(LinkEvent::Message(message)));
            }
        }
        let _ = queue.send(Event::Other(LinkEvent::Closed));
    }
}

/// Waits in the background for a keeper, and returns the name that it must connect to.
pub fn listen(queue: Sender<Event<LinkEvent<KeeperMessage>>>) -> io::Result<String> {
    let now = jiff::Timestamp::now().as_nanosecond();
    let name = format!("cutriage-{}-{now}", std::process::id());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    std::thread::spawn(move || {
        if let Some(stream) = accept_own_user(listener) {
            let socket = KeeperSocket(Arc::new(stream));
            let _ = queue.send(Event::Other(LinkEvent::Connected(socket.clone())));
            socket.receive(&queue);
        }
    });
    Ok(name)
}

/// Any user of the machine can reach an abstract socket.
fn accept_own_user(listener: UnixListener) -> Option<UnixStream> {
    loop {
        let (stream, _address) = listener.accept().ok()?;
        let peer = rustix::net::sockopt::socket_peercred(&stream);
        if peer.is_ok_and(|peer| peer.uid == rustix::process::geteuid()) {
            return Some(stream);
        }
    }
}

pub fn connect(
    name: &str,
    queue: Sender<Event<LinkEvent<WrapperMessage>>>,
) -> io::Result<KeeperSocket> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    let socket = KeeperSocket(Arc::new(stream));
    let receiving = socket.clone();
    std::thread::spawn(move || receiving.receive(&queue));
    Ok(socket)
}
