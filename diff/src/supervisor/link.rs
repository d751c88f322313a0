//! The socket to one worker. Threads read and write it, so that no worker can hold the supervisor.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread;

use collcheck_backend_nccl::protocol::{Reply, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MOST_LINE_BYTES: u64 = 1 << 20;

pub(super) enum Message {
    Reply(Reply),
    /// The buffers that follow `Done`.
    Contents(Vec<u8>),
    /// The last message, with the cause unless the socket was simply closed.
    Closed(Option<String>),
}

pub(super) struct Link {
    socket: Arc<File>,
    requests: mpsc::Sender<(Request, Arc<Vec<u8>>)>,
    /// Tells the reader how many bytes will follow each `Done`.
    sizes: mpsc::Sender<usize>,
}

impl Link {
    /// Whatever the worker says goes to `inbox`, with its rank.
    pub fn new(socket: OwnedFd, rank: usize, inbox: mpsc::Sender<(usize, Message)>) -> Self {
        let socket = Arc::new(File::from(socket));
        let (requests, outbox) = mpsc::channel::<(Request, Arc<Vec<u8>>)>();
        let (sizes, announced) = mpsc::channel();
        let (reading, writing) = (socket.clone(), socket.clone());
        thread::spawn(move || {
            let ending = listen(&reading, &announced, |message| _ = inbox.send((rank, message)));
            let is_closure = |cause: &io::Error| {
                matches!(cause.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
            };
            _ = inbox.send((rank, Message::Closed((!is_closure(&ending)).then(|| ending.to_string()))));
        });
        // If writing fails, the reader finds out why.
        thread::spawn(move || {
            outbox.iter().try_for_each(|(request, contents)| {
                write_line(&*writing, &request).and_then(|()| (&*writing).write_all(&contents))
            })
        });
        Self { socket, requests, sizes }
    }

    pub fn send(&self, request: Request, contents: Arc<Vec<u8>>) {
        if matches!(request, Request::Run(_)) {
            _ = self.sizes.send(contents.len());
        }
        _ = self.requests.send((request, contents));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }
}

fn listen(socket: &File, sizes: &mpsc::Receiver<usize>, deliver: impl Fn(Message)) -> io::Error {
    let mut reader = BufReader::new(socket);
    let mut next = || {
        let reply: Reply = read_line(&mut reader)?;
        let is_done = reply == Reply::Done;
        deliver(Message::Reply(reply));
        if is_done {
            let size =
                sizes.try_recv().map_err(|_| io::Error::other("it is done with a task that it never had"))?;
            let mut contents = vec![0; size];
            reader.read_exact(&mut contents)?;
            deliver(Message::Contents(contents));
        }
        Ok(())
    };
    loop {
        if let Err(cause) = next() {
            return cause;
        }
    }
}

pub(super) fn write_line(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)
}

pub(super) fn read_line<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    if from.take(MOST_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    serde_json::from_slice(&line).map_err(|_| {
        let start: String = String::from_utf8_lossy(&line).trim_end().chars().take(120).collect();
        io::Error::other(format!("it sent {start:?}, which is not a message"))
    })
}
