//! Lets other threads and signals end the agent's wait for its sockets.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags};

#[derive(Clone)]
pub struct Waker(Arc<UnixStream>);

/// The end that is waited on.
pub struct WakeUps(UnixStream);

/// A request, from a signal or another thread, that stands until it is taken.
#[derive(Clone)]
pub struct Request {
    is_made: Arc<AtomicBool>,
    waker: Waker,
}

pub fn pair() -> io::Result<(Waker, WakeUps)> {
    let (waker, wake_ups) = UnixStream::pair()?;
    waker.set_nonblocking(true)?;
    wake_ups.set_nonblocking(true)?;
    Ok((Waker(Arc::new(waker)), WakeUps(wake_ups)))
}

impl Waker {
    pub fn wake(&self) {
        // A full buffer means that a wake-up is waiting already.
        let _ = (&*self.0).write(&[0]);
    }

    pub fn request(&self) -> Request {
        Request { is_made: Arc::default(), waker: self.clone() }
    }
}

impl WakeUps {
    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(&self.0, PollFlags::IN)
    }

    pub fn drain(&self) {
        // Whatever is left wakes it again.
        let _ = (&self.0).read(&mut [0; 256]);
    }
}

impl Request {
    pub fn make(&self) {
        self.is_made.store(true, Ordering::SeqCst);
        self.waker.wake();
    }

    pub fn make_on(&self, signal: i32) -> io::Result<()> {
        signal_hook::flag::register(signal, self.is_made.clone())?;
        signal_hook::low_level::pipe::register(signal, self.waker.0.try_clone()?).map(drop)
    }

    pub fn take(&self) -> bool {
        self.is_made.swap(false, Ordering::SeqCst)
    }
}
