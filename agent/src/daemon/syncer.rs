//! The thread that waits for the card, so that readings never do.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use crate::station::Station;
use crate::store::Chore;
use crate::waker::Waker;

pub struct Syncer {
    chores: Sender<Chore>,
    results: Receiver<io::Result<()>>,
    is_busy: bool,
}

impl Syncer {
    pub fn start(waker: Waker) -> io::Result<Syncer> {
        let ((chores, queue), (report, results)) = (mpsc::channel::<Chore>(), mpsc::channel());
        std::thread::Builder::new().name("sync".into()).spawn(move || {
            queue.iter().map_while(|chore| report.send(chore.run()).ok()).for_each(|()| waker.wake());
        })?;
        Ok(Syncer { chores, results, is_busy: false })
    }

    /// Reports the last chore's result, if it has one. With `wait`, it does.
    pub fn collect(&mut self, station: &mut Station, wait: bool) {
        let result = self.is_busy.then(|| if wait { self.results.recv().ok() } else { self.results.try_recv().ok() });
        if let Some(result) = result.flatten() {
            self.is_busy = false;
            station.chore_done(result);
        }
    }

    /// Call it just after the station has committed.
    pub fn hand_over(&mut self, station: &mut Station) {
        self.is_busy |= station.chore().is_some_and(|chore| self.chores.send(chore).is_ok());
    }
}
