//! A table as people save it gives the alerts of the clean one, or a message that says why not.

use edgecep::config::input::DateOrder;
use edgecep::tools::replay::{Summary, TableOptions};
use edgecep_tests::{INPUT, book, briefs, try_replay};

const CLEAN: &str = "time,sensor,temperature\n2025-03-14T10:00:00Z,007,41.5\n2025-03-14T10:00:00Z,b,20.5\n2025-03-14T10:00:01Z,007,64.5\n2025-03-14T10:00:02Z,b,21.5\n2025-03-14T10:00:09Z,007,64.5\n";
const ALERTS: [&str; 2] = ["10:00:01.000 raised r 007", "10:00:09.000 cleared r 007"];

fn read_with(table: &[u8], options: TableOptions) -> Result<(Vec<String>, Summary), String> {
    let book = book(&format!("{INPUT}time_zone = 'UTC'\n[[rule]]\nname = 'r'\nwhen = 'rise(temperature, 2s) > 20'"));
    try_replay(&book, table, &options, false).map(|(found, summary)| (briefs(&found.alerts), summary))
}

fn read(table: &str) -> Result<(Vec<String>, Summary), String> {
    read_with(table.as_bytes(), TableOptions::default())
}

fn with_rows(change: impl Fn(&mut Vec<&str>)) -> String {
    let mut rows: Vec<_> = CLEAN.lines().skip(1).collect();
    change(&mut rows);
    format!("time,sensor,temperature\n{}", rows.join("\n"))
}

#[test]
fn every_way_of_saving_gives_the_same_alerts() {
    let dated = |date: &str| CLEAN.replace("2025-03-14T", date).replace('Z', "");
    let quoted = CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\", \"").replace('.', ",")));
    let variants = [
        CLEAN.into(),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",,\n\n,,,,\n"),
        format!("\u{feff}{CLEAN}"),
        format!("Export of plant 7, all sensors\nTime,2025-03-14\n\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("{CLEAN}2025-03-14T10:00:10Z,b,\ntime,sensor,temperature\n# the end\n"),
        CLEAN.replace("time,sensor,temperature", "Timestamp (UTC),Device ID,TEMPERATURE"),
        quoted.collect(),
        with_rows(|rows| rows.reverse()),
        with_rows(|rows| rows.sort_by_key(|row| &row[21..22])),
        dated("14.03.2025 "),
        dated("3/14/25 "),
        dated("14 Mar 2025 "),
        dated("14/03/2025,").replace("time,", "date,time,"),
        CLEAN.replace("2025-03-14T10:00:0", "174194640").replace('Z', ""),
        CLEAN
            .lines()
            .skip(1)
            .map(|row| row.split(',').collect::<Vec<_>>())
            .map(|cells| {
                format!("{{\"Time\":\"{}\",\"sensor\":\"{}\",\"Temperature\":{}}}\n", cells[0], cells[1], cells[2])
            })
            .collect(),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for table in variants.map(String::into_bytes).into_iter().chain([utf16]) {
        let text = String::from_utf8_lossy(&table);
        let (alerts, summary) =
            read_with(&table, TableOptions::default()).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(
            (alerts, summary.readings, summary.warnings()),
            (ALERTS.map(String::from).into(), 5, Vec::new()),
            "{text}"
        );
    }
}

#[test]
fn a_doubtful_date_is_settled_by_a_later_one_or_by_the_user() {
    let doubtful = CLEAN.replace("2025-03-14T", "04/03/2025 ").replace('Z', "");
    assert!(
        read(&doubtful)
            .unwrap_err()
            .contains("line 2: `04/03/2025 10:00:00` could be day-first or month-first; settle it with --dates")
    );
    assert_eq!(read(&format!("{doubtful}13/03/2025 10:00:00,b,20\n")).unwrap().0, ALERTS);
    assert_eq!(
        read_with(
            doubtful.as_bytes(),
            TableOptions { date_order: Some(DateOrder::MonthFirst), ..TableOptions::default() }
        )
        .unwrap()
        .0,
        ALERTS
    );
}

#[test]
fn json_lines_are_known_below_a_title_and_an_array_is_named() {
    let row = r#"{"time": "2025-03-14T10:00:00Z", "temperature": 20}"#;
    assert_eq!(read(&format!("// exported today\n{row}\n")).unwrap().1.readings, 1);
    assert!(read(&format!("[\n  {row}\n]\n")).unwrap_err().contains("one JSON array"));
}

#[test]
fn a_doubtful_number_is_not_guessed() {
    assert!(read("time;temperature\n1;1,234\n2;1,500\n").unwrap_err().contains("--decimal"));
}

#[test]
fn sensors_are_not_merged_in_silence() {
    let numbered = "time,freezer,temperature\n1,1,70\n2,2,20\n3,1,70\n4,2,20\n";
    assert!(read(numbered).unwrap_err().contains("column `freezer` may name several sensors"));
    let unnamed = CLEAN.replace("sensor", "place").replace("007", "a");
    assert!(
        read(&unnamed)
            .unwrap_err()
            .contains("column `place` may name several sensors: name the sensor's column with --key")
    );
    assert_eq!(
        read_with(unnamed.as_bytes(), TableOptions { key: vec!["Place".into()], ..TableOptions::default() })
            .unwrap()
            .1
            .sensors,
        2
    );
}

#[test]
fn a_bad_row_is_reported_with_its_line_and_costs_only_itself() {
    let (alerts, summary) = read(&with_rows(|rows| {
        rows.splice(2..2, ["soon,b,1", "", "2025-03-14T10:00:01Z,b,20,5", "2025-03-14T10:00:01Z,b,warm"]).for_each(drop)
    }))
    .unwrap();
    assert_eq!(alerts, ALERTS);
    assert_eq!(
        summary.warnings().iter().map(|warning| &warning[..7]).collect::<Vec<_>>(),
        ["line 4:", "line 6:", "line 7:"]
    );
}

#[test]
fn a_field_that_no_row_carries_is_named_with_its_likely_twin() {
    let warnings = read(&CLEAN.replace("temperature", "temp")).unwrap().1.warnings();
    assert_eq!(
        warnings,
        ["no reading has carried the field `temperature`, which is named by `r`; did you mean `temp`?"]
    );
}

#[test]
fn a_sensor_that_a_rule_names_and_no_row_has_is_named_with_its_likely_twin() {
    let book = book(&format!("{INPUT}[[rule]]\nname = 'r'\nwhen = \"t > of('tank-bb', t) + of('tank-a', t)\""));
    let table = b"time,sensor,t\n1,tank-a,1\n2,tank-b,1\n";
    assert_eq!(
        try_replay(&book, table, &TableOptions::default(), false).unwrap().1.warnings(),
        ["no reading has come from the sensor `tank-bb`, which is named by `r`; did you mean `tank-b`?"]
    );
}

#[test]
fn a_sensor_that_starts_later_does_not_turn_the_repeated_hour_round() {
    let book =
        book(&format!("{INPUT}time_zone = 'CET-1CEST,M3.5.0,M10.5.0/3'\n[[rule]]\nname = 'r'\nwhen = 't < prev(t)'"));
    let times = ["01:20", "01:40", "02:00", "02:20", "02:40", "02:00", "02:20", "02:40", "03:00"];
    let rows: String = (0..).zip(times).map(|(t, time)| format!("2025-10-26 {time},b,{t}\n")).collect();
    let table = format!("time,sensor,t\n2025-10-26 03:20,a,1\n2025-10-26 03:30,a,1\n{rows}");
    let (found, summary) = try_replay(&book, table.as_bytes(), &TableOptions::default(), false).unwrap();
    assert_eq!((briefs(&found.alerts), summary.readings), (Vec::new(), 11));
}

#[test]
fn sparse_rows_pass_twice_through_the_repeated_hour() {
    let book = book(&format!(
        "{INPUT}time_zone = 'CET-1CEST,M3.5.0,M10.5.0/3'\n[[rule]]\nname = 'r'\nsteps = [{{ begin = 'a', where = 't > 0' }}]"
    ));
    let mut rows = ["01:00", "01:50", "02:40", "02:30", "03:20", "04:10"].map(|time| format!("2025-10-26 {time},1\n"));
    for _ in 0..2 {
        let table = format!("time,t\n{}", rows.concat());
        let alerts = briefs(&try_replay(&book, table.as_bytes(), &TableOptions::default(), false).unwrap().0.alerts);
        assert_eq!(
            alerts.iter().map(|alert| &alert[..5]).collect::<Vec<_>>(),
            ["23:00", "23:50", "00:40", "01:30", "02:20", "03:10"]
        );
        rows.reverse();
    }
}
