//! Serves the control socket and the pages on a thread of their own, so that no client can delay an alert.
//!
//! Clients are few, brief and small, or they are dropped. However many ask, the agent makes a
//! status for the pages at most once a second.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::control::{Answer, Ask};
use super::http::{self, Pages};
use crate::waker::Waker;

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 8 << 10;
/// While responses of this much are on their way, no command gets another. The pages share theirs.
const MAX_RESPONSE_BYTES: usize = 256 << 10;
const CLIENT_LIFE: Duration = Duration::from_secs(5);
const PAGES_LIFE: Duration = Duration::from_secs(1);
/// On a board with one core, a greedy client must leave it to the agent.
const BREATH: Duration = Duration::from_millis(2);

pub type Question = (Ask, SyncSender<Answer>);

struct Client {
    /// A socket of either kind, as a plain descriptor.
    stream: std::fs::File,
    is_control: bool,
    came: Instant,
    request: Vec<u8>,
    /// The response, and how much of it has been sent.
    response: Option<(Rc<[u8]>, usize)>,
}

struct Server {
    questions: Sender<Question>,
    waker: Waker,
    pages: Option<(Instant, Rc<Pages>)>,
}

pub fn serve(
    control: Option<UnixListener>,
    web: Option<TcpListener>,
    questions: Sender<Question>,
    waker: Waker,
) -> io::Result<()> {
    control.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    web.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    let run = move || {
        let (mut server, mut clients) = (Server { questions, waker, pages: None }, Vec::<Client>::new());
        loop {
            let listeners = control
                .iter()
                .map(AsFd::as_fd)
                .chain(web.iter().map(AsFd::as_fd))
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let waiting = clients.iter().map(|client| {
                PollFd::new(&client.stream, if client.response.is_some() { PollFlags::OUT } else { PollFlags::IN })
            });
            let timeout = (!clients.is_empty()).then_some(Timespec { tv_sec: 1, tv_nsec: 0 });
            // Whatever ended the wait, every socket is tried.
            let _ = rustix::event::poll(&mut listeners.chain(waiting).collect::<Vec<_>>(), timeout.as_ref());
            let local = control.iter().filter_map(|listener| Some((listener.accept().ok()?.0.into(), true)));
            let remote = web.iter().filter_map(|listener| Some((listener.accept().ok()?.0.into(), false)));
            for (socket, is_control) in local.chain(remote) {
                clients.drain(..(clients.len() + 1).saturating_sub(MAX_CLIENTS));
                clients.extend(Client::new(socket, is_control));
            }
            let mut room = MAX_RESPONSE_BYTES.saturating_sub(clients.iter().map(Client::response_bytes).sum());
            clients.retain_mut(|client| {
                let (before, must_wait) =
                    (client.response_bytes(), room == 0 && client.response.is_none() && client.is_control);
                let stays =
                    must_wait || server.attend(client).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
                room = (room + before).saturating_sub(client.response_bytes());
                stays && client.came.elapsed() < CLIENT_LIFE
            });
            std::thread::sleep(BREATH);
        }
    };
    std::thread::Builder::new().name("status".into()).spawn(run).map(drop)
}

impl Client {
    fn response_bytes(&self) -> usize {
        self.response.as_ref().filter(|_| self.is_control).map_or(0, |(bytes, _)| bytes.len())
    }

    fn new(socket: OwnedFd, is_control: bool) -> Option<Client> {
        rustix::fs::fcntl_setfl(&socket, rustix::fs::OFlags::NONBLOCK).ok()?;
        Some(Client { stream: socket.into(), is_control, came: Instant::now(), request: Vec::new(), response: None })
    }
}

impl Server {
    fn ask(&self, ask: Ask) -> Option<Answer> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.questions.send((ask, reply)).ok()?;
        self.waker.wake();
        answer.recv_timeout(CLIENT_LIFE / 2).ok()
    }

    fn pages(&mut self) -> Option<Rc<Pages>> {
        if self.pages.as_ref().is_none_or(|(made, _)| made.elapsed() >= PAGES_LIFE) {
            let status = self.ask(Ask::Status { with_sensors: true })?.ok()?;
            self.pages = Some((Instant::now(), Pages::of(&status).into()));
        }
        self.pages.as_ref().map(|(_, pages)| pages.clone())
    }

    /// Takes a client as far as it can go. It is done with unless the error is that it would block.
    fn attend(&mut self, client: &mut Client) -> io::Result<()> {
        loop {
            match &mut client.response {
                Some((bytes, sent)) if *sent == bytes.len() => return Ok(()),
                Some((bytes, sent)) => *sent += client.stream.write(&bytes[*sent..])?,
                None => {
                    let mut chunk = [0; 2048];
                    let count = client.stream.read(&mut chunk)?;
                    client.request.extend(&chunk[..count]);
                    if count == 0 || client.request.len() > MAX_REQUEST_BYTES {
                        return Ok(());
                    }
                    let response = match client.is_control {
                        true if client.request.ends_with(b"\n") => {
                            Some(serde_json::to_vec(&self.ask(serde_json::from_slice(&client.request)?))?.into())
                        }
                        true => None,
                        false => http::respond(&client.request, || self.pages()),
                    };
                    client.response = response.map(|bytes| (bytes, 0));
                }
            }
        }
    }
}
