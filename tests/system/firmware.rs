//! The Cortex-M firmware in QEMU, over its UART.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use edgecep::alert::kind_name;
use edgecep::units::Rfc3339;
use edgecep_core::program::ImageError;
use edgecep_core::{Refusal, Reply, Request, Timestamp, Value, WireReading};
use edgecep_tests::live::{Process, command, setting};
use edgecep_tests::{START_MS, book, briefs, path, replay};

struct Board {
    qemu: Process,
    uart: BufReader<UnixStream>,
    folder: tempfile::TempDir,
    alerts: Vec<String>,
}

fn rules() -> String {
    std::fs::read_to_string(path("configs/firmware.toml")).unwrap()
}

fn image(config: &str) -> Vec<u8> {
    edgecep::cli::compile::image(&book(config), edgecep::cli::compile::BOARD_RAM).unwrap()
}

impl Board {
    fn boot(image: &[u8]) -> Board {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("rules"), image).unwrap();
        let listener = UnixListener::bind(folder.path().join("uart")).unwrap();
        let mut qemu = command(&format!(
            "{} -display none -monitor none -nic none -serial unix:uart -semihosting-config enable=on,target=native",
            setting("EDGECEP_RUNNER")
        ));
        qemu.args([
            "-kernel",
            &setting("EDGECEP_PROGRAM"),
            "-device",
            &format!("loader,file=rules,force-raw=on,addr={}", setting("EDGECEP_RULES_AT")),
        ]);
        let qemu =
            Process::start(qemu.current_dir(&folder).stdout(std::fs::File::create(folder.path().join("log")).unwrap()));
        let uart = listener.accept().unwrap().0;
        uart.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        Board { qemu, uart: BufReader::new(uart), folder, alerts: Vec::new() }
    }

    /// The next reply. An alert is noted, and gives `None`.
    fn receive(&mut self) -> Option<Reply<'static>> {
        let mut frame = Vec::new();
        self.uart.read_until(0, &mut frame).expect("the board does not answer");
        match postcard::from_bytes_cobs(frame.leak()).unwrap() {
            Reply::Alert(rule, alert) => self.alerts.push(format!(
                "{} {} {rule} {}",
                &Rfc3339(alert.time).to_string()[11..23],
                kind_name(alert.kind),
                alert.key
            )),
            other => return Some(other),
        }
        None
    }

    fn exchange(&mut self, frame: &[u8]) -> Reply<'static> {
        self.uart.get_mut().write_all(frame).unwrap();
        std::iter::repeat_with(|| self.receive()).flatten().next().unwrap()
    }

    fn send(&mut self, request: Request<'_>) {
        assert_eq!(self.exchange(&postcard::to_stdvec_cobs(&request).unwrap()), Reply::Done);
    }

    /// Stops the board, decodes its defmt log, and checks there how much of the stack it has used.
    fn log(self) -> String {
        drop(self.qemu);
        let table = defmt_decoder::Table::parse(&std::fs::read(setting("EDGECEP_PROGRAM")).unwrap()).unwrap().unwrap();
        let mut decoder = table.new_stream_decoder();
        decoder.received(&std::fs::read(self.folder.path().join("log")).unwrap());
        let log: String =
            std::iter::from_fn(|| decoder.decode().ok().map(|frame| format!("{}\n", frame.display(false)))).collect();
        let stack = log.lines().filter_map(|line| line.split_once("stack to spare: ")).next_back().unwrap().1;
        let sizes: Vec<usize> = stack.split(' ').filter_map(|word| word.parse().ok()).collect();
        println!("stack to spare: {stack}");
        assert!(4 * sizes[0] >= sizes[1], "less than a quarter of the stack is to spare: {stack}");
        log
    }
}

fn assert_alerts_of_replay(config: &str) {
    let (mut board, book) = (Board::boot(&image(config)), book(config));
    let names: Vec<&str> = book.program().rules.iter().map(|rule| book.program().str(rule.name)).collect();
    assert_eq!(board.receive(), Some(Reply::Ready(names.len() as u16)));
    board.send(Request::SetClock(Timestamp((START_MS + 3_600_000) * 1000)));
    let (mut random, mut table) = (fastrand::Rng::with_seed(1), String::from("time,sensor,temperature,command,flow\n"));
    // One sensor after another, each ending in flow, so that the host's pace cannot leave one waiting past a deadline.
    for key in (1..=8).map(|sensor| format!("s{sensor}")) {
        for tick in 0..60 {
            let (time, temperature) = (START_MS + 450 * tick, f64::from(random.u16(350..700)) / 10.0);
            let (command, flow) = (
                if tick % 10 == 0 { "START" } else { "HOLD" },
                if random.u8(..6) == 0 || tick == 59 { 9.0 } else { 0.0 },
            );
            table += &format!("{time},{key},{temperature},{command},{flow}\n");
            let fields = [
                ("temperature", Value::Number(temperature)),
                ("command", Value::Text(command)),
                ("flow", Value::Number(flow)),
            ]
            .into_iter()
            .collect();
            board.send(Request::Reading(WireReading { key: &key, stamp: Some(Timestamp(time * 1000)), fields }));
        }
    }
    let mut expected = briefs(&replay(&book, &table).alerts);
    // The last readings may still be held.
    while board.alerts.len() < expected.len() {
        assert_eq!(board.receive(), None);
    }
    assert!(names.iter().all(|rule| expected.iter().filter(|alert| alert.contains(rule)).count() > 10));
    [&mut expected, &mut board.alerts].into_iter().for_each(|alerts| alerts.sort());
    assert_eq!(board.alerts, expected);
    let log = board.log();
    assert_eq!(
        (log.matches(&format!("running {} rules", names.len())).count(), log.matches("Alert {").count()),
        (1, expected.len())
    );
}

#[test]
fn it_gives_the_alerts_of_replay() {
    assert_alerts_of_replay(&rules());
}

#[test]
fn it_runs_rules_that_read_settings_hours_other_sensors_and_other_rules() {
    assert_alerts_of_replay(
        "limits = { keys = 9, key_bytes = 16, text_bytes = 8 }
         sensors = { '*' = { limit = 60 }, s3 = { limit = 40 } }
         input = [{ key = 'sensor', time = 'time' }]
         rule = [
           { name = 'both', when = \"flow > 5 and alarms('hot', '{key}')\" },
           { name = 'hot', when = \"temperature > limit and during('06:00-22:00', 'Europe/Berlin')\" },
           { name = 'beside', when = \"temperature > 55 and of('s1', flow) < 10\", keys = ['s2'] },
         ]",
    );
}

#[test]
fn the_stack_has_room_for_deep_conditions_and_for_matches_of_held_readings() {
    let chain = (64..69).map(|limit| format!("temperature > {limit}")).collect::<Vec<_>>().join(" or ");
    let nest = format!("{}temperature{} > 60", "abs(".repeat(11), ")".repeat(11));
    for (input, rule) in [
        ("", "after_match = 'skip_past_last'\nsteps = [{ begin = 'a', times = 2 }, { next = 'b' }]".into()),
        ("", format!("when = '{chain}'")),
        ("", "when = 'abs(abs(abs(abs(temperature + 0 * time_true(temperature > 0, 1h))))) > 60'".into()),
        ("", format!("steps = [{{ begin = 'a', where = '{chain}' }}, {{ next = 'b' }}]")),
        ("", format!("steps = [{{ begin = 'a' }}, {{ next = 'b', where = '{nest}' }}]")),
        ("lateness = '1ms'", format!("steps = [{{ begin = 'a' }}, {{ next = 'b', where = '{nest}' }}]")),
        (
            "lateness = '1ms'",
            "after_match = 'skip_past_last'\nsteps = [{ begin = 'a', times = 2 }, { next = 'b' }]".into(),
        ),
    ] {
        assert_alerts_of_replay(&format!(
            "limits = {{ keys = 8, runs = 20, held = 4, key_bytes = 16, text_bytes = 8 }}\n\
             [[input]]\nkey = 'sensor'\ntime = 'time'\n{input}\n[[rule]]\nname = 'deep'\n{rule}"
        ));
    }
}

#[test]
fn the_stack_has_room_to_report_a_dropped_run() {
    let mut board = Board::boot(&image(&rules().replace("within = \"2s\"", "within = \"1h\"")));
    board.receive();
    let fields = [("command", Value::Text("START"))].into_iter().collect();
    let start = postcard::to_stdvec_cobs(&Request::Reading(WireReading { key: "pump", stamp: None, fields })).unwrap();
    let first_other = (0..20).map(|_| board.exchange(&start)).find(|reply| *reply != Reply::Done);
    assert!(matches!(first_other, Some(Reply::Loss(_))), "{first_other:?}");
    assert_eq!(board.receive(), Some(Reply::Done));
    assert!(board.log().contains("RunDropped"));
}

#[test]
fn a_timer_fires_from_its_own_clock_and_noise_on_the_line_is_survived() {
    let mut board = Board::boot(&image(&rules()));
    board.receive();
    assert_eq!(board.exchange(&[[0x55; 500].as_slice(), &[0]].concat()), Reply::Unreadable);
    board.send(Request::Reading(WireReading {
        key: "pump",
        stamp: None,
        fields: [("command", Value::Text("START"))].into_iter().collect(),
    }));
    assert_eq!(board.receive(), None);
    assert!(board.alerts[0].ends_with("match no-flow pump"));
    let log = board.log();
    assert!(log.contains("INFO no-flow: Alert { rule: 2, key: \"pump\", kind: Match, cause: Deadline"), "{log}");
}

#[test]
fn an_image_that_is_damaged_too_large_or_of_another_version_is_refused() {
    let mut damaged = image(&rules());
    damaged[40] ^= 1;
    let many_rules = (0..7).map(|rule| format!("[[rule]]\nname = '{rule}'\nwhen = 't > 1'\n")).collect::<String>();
    let refusal = |image: &[u8]| Board::boot(image).receive().unwrap();
    assert_eq!(refusal(&damaged), Reply::Refused(Refusal::Image(ImageError::Damaged)));
    let earlier = std::fs::read(path("core-nostd/tests/firmware-v1.rules")).unwrap();
    assert_eq!(refusal(&earlier), Reply::Refused(Refusal::Image(ImageError::Version(1))));
    assert_eq!(
        refusal(&image(&format!("[[input]]\n{many_rules}"))),
        Reply::Refused(Refusal::Image(ImageError::TooLarge))
    );
    assert!(matches!(
        refusal(&image(&rules().replace("keys = 8", "keys = 64"))),
        Reply::Refused(Refusal::Memory(32_768..))
    ));
}
