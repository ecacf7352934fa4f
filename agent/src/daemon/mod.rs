//! The running agent. One thread waits on both brokers, and takes each reading from socket to outbox.

mod coalescer;
mod field_watch;
pub mod log;
mod memory_cap;
mod settings;
mod source;
mod syncer;
mod upstream;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use anyhow::Context;
use edgecep_core::{Micros, SECOND, glob};
use rustix::event::{PollFd, Timespec};
use sd_notify::NotifyState;

use self::coalescer::Coalescer;
use self::field_watch::FieldWatch;
pub use self::memory_cap::service_limit_mib;
pub use self::settings::state_dir;
use self::source::Source;
use self::syncer::Syncer;
use self::upstream::Upstream;
use crate::alert::Notice;
use crate::clock;
use crate::compile::Rulebook;
use crate::diagnostic::UsageError;
use crate::durable::store::{Directory, JOURNAL_BYTES};
use crate::durable::{Clocks, DurablePipeline, Router, Watcher};
use crate::mqtt::Link;
use crate::status::control::{self, Answer, Ask};
use crate::status::{self, LinkStatus, Question, Status};
use crate::units::counted;
use crate::waker::{self, Request, WakeUps, Waker};

const LONGEST_SOURCE_PAUSE: Micros = 2 * SECOND;
const LONGEST_UPSTREAM_PAUSE: Micros = 10 * SECOND;
/// How long a clean stop waits for upstream to take what is in the outbox.
const FAREWELL: Micros = SECOND;

/// The means to steer an agent, made before it starts so that no signal comes too early.
pub struct Controls {
    pub stop: Request,
    pub reload: Request,
    waker: Waker,
    wake_ups: WakeUps,
}

impl Controls {
    pub fn new() -> std::io::Result<Controls> {
        let (waker, wake_ups) = waker::pair()?;
        Ok(Controls { stop: waker.request(), reload: waker.request(), waker, wake_ups })
    }
}

pub struct Daemon {
    durable: DurablePipeline,
    source: Source,
    upstream: Upstream,
    syncer: Syncer,
    coalescer: Coalescer,
    field_watch: FieldWatch,
    controls: Controls,
    questions: Receiver<Question>,
    state_dir: PathBuf,
    started: Micros,
    /// Half of systemd's watchdog interval, and when it is next to be told.
    watchdog: Option<(Micros, Micros)>,
    wall_is_set: bool,
    /// How long to wait without looking at the sockets.
    coalesce_for: Option<Micros>,
}

fn tell_systemd(states: &[NotifyState<'_>]) {
    // Outside systemd there is nobody to tell.
    let _ = sd_notify::notify(states);
}

fn read_clocks(was_set: bool) -> Clocks {
    let wall = clock::wall();
    Clocks { uptime: clock::uptime(), wall, wall_is_set: (was_set && clock::is_plausible(wall)) || clock::is_set(wall) }
}

fn log_rules(book: &Rulebook) {
    book.warnings.iter().for_each(|warning| eprintln!("{}", warning.render(&book.config.sources)));
    ::log::info!(
        "gateway {}: {} on {}",
        book.config.gateway,
        counted(book.config.rules.len(), "rule"),
        counted(book.config.inputs.len(), "input")
    );
}

impl Daemon {
    pub fn start(book: Arc<Rulebook>, controls: Controls, watcher: Watcher) -> anyhow::Result<Daemon> {
        settings::check(&book.config)?;
        let state_dir = state_dir(&book.config)?;
        let disk = Arc::new(Directory::claim(&state_dir)?);
        let web = book
            .config
            .status_listen
            .map(|address| TcpListener::bind(address).with_context(|| format!("cannot listen on {address}")))
            .transpose()?;
        log_rules(&book);
        let (source, upstream) = settings::endpoints(&book.config, &state_dir);
        let clocks = read_clocks(false);
        let durable =
            DurablePipeline::open(disk, book, (&clock::boot_id(), clocks), Router::new(watcher), JOURNAL_BYTES)
                .with_context(|| format!("cannot take up the state in {}", state_dir.display()))?;

        let control = control::bind(&state_dir)
            .inspect_err(|error| ::log::warn!("`status` and `shelve` cannot reach this agent: {error}"))
            .ok();
        let (ask, questions) = mpsc::channel();
        status::serve(control, web, ask, controls.waker.clone())?;
        let now = durable.now();
        let link =
            |name, endpoint, longest_pause| Link::new(name, endpoint, longest_pause, controls.waker.clone(), now);
        Ok(Daemon {
            source: Source::new(link("source", source, LONGEST_SOURCE_PAUSE), &durable),
            upstream: Upstream::new(link("upstream", upstream, LONGEST_UPSTREAM_PAUSE)),
            syncer: Syncer::start(controls.waker.clone())?,
            coalescer: Coalescer::default(),
            field_watch: FieldWatch::new(&durable),
            durable,
            controls,
            questions,
            state_dir,
            started: now,
            watchdog: sd_notify::watchdog_enabled().map(|interval| (interval.as_micros() as Micros / 2, now)),
            wall_is_set: clocks.wall_is_set,
            coalesce_for: None,
        })
    }

    /// Runs until it is told to stop. `load` reads the configuration again.
    pub fn run(mut self, load: impl Fn() -> Result<Arc<Rulebook>, UsageError>) {
        tell_systemd(&[NotifyState::Ready]);
        self.check_memory_cap();
        while !self.controls.stop.take() {
            if self.controls.reload.take() {
                self.reload(&load);
            }
            self.turn(Micros::MAX);
        }
        self.stop();
    }

    fn check_memory_cap(&mut self) {
        if let Some(notice) = memory_cap::check(self.durable.book().memory.total_bytes()) {
            self.durable.announce(&notice);
        }
    }

    fn next_due(&mut self) -> Option<Micros> {
        let durable = &self.durable;
        let due = [
            self.source.next_due(durable),
            self.upstream.next_due(durable),
            self.field_watch.next_due(),
            self.watchdog.map(|(_, next)| next),
        ];
        due.into_iter().chain([self.durable.next_duty()]).flatten().min()
    }

    /// Waits until `until` at most. Returns whether it was woken, and whether the source and upstream have something to read.
    fn wait(&mut self, until: Micros) -> [bool; 3] {
        let left = until.saturating_sub(self.durable.time_at(clock::uptime())).clamp(0, 3600 * SECOND);
        let mut timeout = left;
        if let Some(coalesce_for) = self.coalesce_for.take() {
            std::thread::sleep(std::time::Duration::from_micros(coalesce_for.min(left) as u64));
            timeout = 0;
        }
        let wake_ups = || self.controls.wake_ups.poll_fd();
        let [source, upstream] = [&self.source.link, &self.upstream.link]
            .map(|link| link.peek().map_or_else(wake_ups, |connection| connection.poll_fd()));
        let mut sockets: [PollFd<'_>; 3] = [wake_ups(), source, upstream];
        // A signal ends the wait early, and wakes it too.
        let _ = rustix::event::poll(
            &mut sockets,
            Some(&Timespec { tv_sec: timeout / SECOND, tv_nsec: (timeout % SECOND * 1000) as _ }),
        );
        sockets.map(|socket| !socket.revents().is_empty())
    }

    /// Waits for something to do, until `latest` at most, and does it.
    fn turn(&mut self, latest: Micros) {
        let (before, until) = (self.durable.now(), self.next_due().map_or(latest, |due| due.min(latest)));
        let [was_woken, source_is_ready, upstream_is_ready] = self.wait(until);
        let clocks = read_clocks(self.wall_is_set);
        self.wall_is_set = clocks.wall_is_set;
        self.durable.set_time(clocks);
        let now = self.durable.now();
        self.source.catch_up.woke(&mut self.durable, before, until);
        if was_woken {
            self.controls.wake_ups.drain();
            self.syncer.collect(&mut self.durable, false);
        }
        let received = self.source.receive(&mut self.durable, source_is_ready);
        self.upstream.receive(&mut self.durable, upstream_is_ready);
        self.field_watch.attend(&mut self.durable);
        while was_woken && let Ok((ask, reply)) = self.questions.try_recv() {
            // The client may have given up.
            let _ = reply.send(self.answer(ask));
        }
        if self.upstream.link.peek().is_some() && self.upstream.heartbeat_at <= now {
            self.send_status("online");
        }
        if let Some((interval, next)) = self.watchdog.as_mut().filter(|(_, next)| *next <= now) {
            *next = now + *interval;
            tell_systemd(&[NotifyState::Watchdog]);
        }
        self.commit_and_send();
        self.coalesce_for = self
            .coalescer
            .pause_after(received, now)
            .filter(|_| self.source.catch_up.is_listening() && !self.upstream.delivery.is_behind(&self.durable));
    }

    fn commit_and_send(&mut self) {
        self.durable.commit();
        self.syncer.hand_over(&mut self.durable);
        self.upstream.send(&mut self.durable);
        self.source.send(&mut self.durable);
    }

    fn status(&self) -> Status {
        let of_link = |link: &Link| LinkStatus {
            url: link.endpoint.broker.to_string(),
            connected: link.peek().is_some(),
            for_seconds: (self.durable.now() - link.changed_at) / SECOND,
            fault: link.fault.clone(),
        };
        let delivery = &self.upstream.delivery;
        Status::of(
            &self.durable,
            self.started,
            of_link(&self.source.link),
            LinkStatus {
                fault: self.upstream.link.fault.clone().or_else(|| delivery.fault.clone()),
                ..of_link(&self.upstream.link)
            },
            delivery.delivered,
        )
    }

    fn send_status(&mut self, state: &str) {
        let heartbeat = self.status().heartbeat(state);
        self.upstream.set_status(&self.durable, heartbeat);
    }

    fn answer(&mut self, ask: Ask) -> Answer {
        match ask {
            Ask::Status { with_sensors: true } => return Ok(self.status().with_sensors(&self.durable)),
            Ask::Status { with_sensors: false } => {}
            Ask::Shelve { rule, key, length, reason } => {
                let config = &self.durable.book().config;
                let key = config.sensors.key_of(&key).into_owned();
                if length == 0 && !self.durable.state.pipeline.shelves().has(&rule, &key) {
                    return Err(UsageError::new(format!(
                        "`{rule}` is not shelved for `{key}`; `edgecep status` lists what is"
                    ))
                    .0);
                } else if length > 0 && !config.rule_names().any(|name| glob::matches(&rule, name)) {
                    return Err(UsageError::unknown("rule", &rule, config.rule_names()).0);
                }
                self.durable.shelve(rule, key, length, reason);
                self.durable.commit();
            }
        }
        Ok(self.status())
    }

    fn reload(&mut self, load: impl Fn() -> Result<Arc<Rulebook>, UsageError>) {
        tell_systemd(
            &[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>(),
        );
        let reloaded = load().map_err(anyhow::Error::from).and_then(|book| {
            settings::check(&book.config)?;
            if state_dir(&book.config)? != self.state_dir
                || book.config.status_listen != self.durable.book().config.status_listen
            {
                ::log::warn!("a change of `state_dir` or [status] takes effect at the next start");
            }
            self.durable.reload(book)
        });
        match reloaded {
            Ok(()) => {
                let book = self.durable.book().clone();
                log_rules(&book);
                let (source, upstream) = settings::endpoints(&book.config, &self.state_dir);
                self.source.reconfigure(&mut self.durable, source);
                self.upstream.reconfigure(self.durable.now(), upstream);
                self.field_watch = FieldWatch::new(&self.durable);
                self.check_memory_cap();
            }
            Err(error) => {
                eprintln!("{error:#}");
                let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
                self.durable.announce(&Notice::new(
                    "reload-failed",
                    format!("the configuration was not reloaded, and the old rules go on ({cause})"),
                ));
            }
        }
        self.commit_and_send();
        tell_systemd(&[NotifyState::Ready]);
    }

    fn stop(mut self) {
        tell_systemd(&[NotifyState::Stopping]);
        self.durable.wind_up();
        self.send_status("stopped");
        self.source.close(&mut self.durable);
        self.commit_and_send();
        let deadline = self.durable.now() + FAREWELL;
        while !self.upstream.is_idle(&self.durable) && self.durable.now() < deadline {
            self.upstream.heartbeat_at = Micros::MAX;
            self.turn(deadline);
        }
        self.upstream.link.close(Micros::MAX);
        self.syncer.collect(&mut self.durable, true);
        self.durable.wind_up();
        self.commit_and_send();
        self.syncer.collect(&mut self.durable, true);
        ::log::info!("stopped");
    }
}
