//! The thread that waits for the card, so that readings never do.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use crate::durable::DurablePipeline;
use crate::durable::store::SyncJob;
use crate::waker::Waker;

pub struct Syncer {
    jobs: Sender<SyncJob>,
    results: Receiver<io::Result<()>>,
    is_busy: bool,
}

impl Syncer {
    pub fn start(waker: Waker) -> io::Result<Syncer> {
        let ((jobs, queue), (report, results)) = (mpsc::channel::<SyncJob>(), mpsc::channel());
        std::thread::Builder::new().name("sync".into()).spawn(move || {
            queue.iter().map_while(|job| report.send(job.run()).ok()).for_each(|()| waker.wake());
        })?;
        Ok(Syncer { jobs, results, is_busy: false })
    }

    /// Reports the last job's result, if it has one. With `wait`, it does.
    pub fn collect(&mut self, durable: &mut DurablePipeline, wait: bool) {
        let result = self.is_busy.then(|| if wait { self.results.recv().ok() } else { self.results.try_recv().ok() });
        if let Some(result) = result.flatten() {
            self.is_busy = false;
            durable.sync_done(result);
        }
    }

    /// Call it just after the pipeline has committed.
    pub fn hand_over(&mut self, durable: &mut DurablePipeline) {
        self.is_busy |= durable.sync_job().is_some_and(|job| self.jobs.send(job).is_ok());
    }
}
