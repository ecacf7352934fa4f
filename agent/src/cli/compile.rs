//! `edgecep compile`.

use std::path::PathBuf;

use anyhow::Context;
use edgecep_core::program::{
    Column, ExprId, IMAGE_YEARS, ImageError, Limits, Origin, Program, Rule, RuleKind, ZoneOffset, write_image,
};

use crate::compile::{Rulebook, room};
use crate::config::rule::Audience;
use crate::diagnostic::{Diagnostic, Span, UsageError};
use crate::units::{Size, counted, parse_size};

/// The arena of the firmware in `boards/lm3s6965`.
pub const BOARD_RAM: u64 = 14_848;

#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration, in TOML or JSON
    config: PathBuf,
    /// The rule image to write [default: the configuration's name, with .rules]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The RAM that the firmware has for the rules' state, which sets the other limits [default: 14.5KiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    ram: Option<u64>,
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size(text).ok_or("expected a size such as 8KiB")
}

/// How deeply a condition may nest on a board's stack, if its windows move with the clock.
const MOVING_DEPTH: usize = 8;

fn depth(program: &Program<'_>, id: ExprId) -> usize {
    1 + program.exprs[usize::from(id)].operands().map(|operand| depth(program, operand)).max().unwrap_or(0)
}

fn is_too_deep(program: &Program<'_>, rule: &Rule) -> bool {
    let (RuleKind::When(when), trackers) = (rule.kind, rule.trackers.of(program.trackers)) else { return false };
    let mut roots = trackers.iter().map(|tracker| tracker.subject).chain([when.condition]).chain(when.clear);
    trackers.iter().any(|tracker| tracker.function.takes_truth() || program.inputs[0].hold)
        && roots.any(|root| depth(program, root) > MOVING_DEPTH)
}

/// What only the agent does would be left out in silence, and the firmware's alerts would be wrong.
fn needs_the_agent(book: &Rulebook) -> Option<Diagnostic> {
    let config = &book.config;
    let rule = config.rules.iter().find(|rule| rule.audience == Audience::Shadow);
    let rule = rule.map(|rule| rule.name.span.error("firmware has no `shadow` rules"));
    let input = config.inputs.iter().enumerate().find(|(index, input)| {
        *index > 0 || !input.fields.is_empty() || input.drop_repeats > 0 || input.unique.is_some()
    });
    let input = input.map(|(_, input)| {
        input.name.span.error("firmware has one input, with no `fields`, `drop_repeats` or `unique`")
    });
    let deep = config.rules.iter().zip(book.program().rules).find(|(_, rule)| is_too_deep(&book.program(), rule));
    let deep = deep.map(|(rule, _)| {
        rule.name
            .span
            .error(format!("in firmware, a rule whose windows move with the clock nests at most {MOVING_DEPTH} deep"))
    });
    rule.or(input)
        .or(deep)
        .or((!config.sensors.aliases.is_empty()).then(|| Span::default().error("firmware has no aliases")))
}

/// The columns, with their time zones cut to the years that an image has room for.
fn with_short_zones(program: &Program<'_>) -> anyhow::Result<(Vec<Column>, Vec<ZoneOffset>)> {
    let minute = |year| {
        jiff::tz::Offset::UTC
            .to_timestamp(jiff::civil::datetime(year, 1, 1, 0, 0, 0, 0))
            .map(|start| start.as_second() / 60)
    };
    let years = [minute(IMAGE_YEARS.start)?, minute(IMAGE_YEARS.end)?];
    let (mut columns, mut offsets, mut moved) =
        (program.columns.to_vec(), Vec::new(), std::collections::BTreeMap::new());
    for column in &mut columns {
        let Origin::Calendar(calendar) = &mut column.origin else { continue };
        let all = calendar.zone.of(program.zone_offsets);
        let [first, end] = years.map(|minute| all.partition_point(|offset| i64::from(offset.from_minute) <= minute));
        let kept = &all[first.saturating_sub(1)..end];
        calendar.zone.len = kept.len() as u32;
        calendar.zone.start = *moved.entry(calendar.zone.start).or_insert_with(|| {
            offsets.extend(kept);
            (offsets.len() - kept.len()) as u32
        });
    }
    Ok((columns, offsets))
}

/// Limits that are not set follow from the board's RAM. With no broker that could stall, only a lateness holds readings.
fn firmware_program(book: &Rulebook, ram: u64) -> Program<'_> {
    let (program, mut settings) = (book.program(), book.config.limits);
    let has_lateness = program.inputs.iter().any(|input| input.lateness > 0);
    settings.held = settings.held.filter(|_| has_lateness);
    let least =
        Limits { keys: program.named_keys.len + 1, runs: 1, points: 1, held: has_lateness.into(), ..program.limits };
    Program { limits: room::share_out(&program, &settings, least, ram), ..program }
}

/// `ram` is the memory that the firmware has for the engine.
pub fn image(book: &Rulebook, ram: u64) -> anyhow::Result<Vec<u8>> {
    if let Some(error) = needs_the_agent(book) {
        return Err(UsageError::of(&[error], &book.config.sources).into());
    }
    let (columns, zone_offsets) = &with_short_zones(&book.program())?;
    let (program, mut buffer) = (Program { columns, zone_offsets, ..firmware_program(book, ram) }, vec![0; 4096]);
    loop {
        match write_image(&program, &mut buffer) {
            Err(ImageError::TooLarge) => buffer.resize(2 * buffer.len(), 0),
            written => return written.map(<[u8]>::to_vec).map_err(|error| anyhow::anyhow!("{error:?}")),
        }
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let (book, ram) = (Rulebook::load(&arguments.config)?, arguments.ram.unwrap_or(BOARD_RAM));
    let program = firmware_program(&book, ram);
    let needed = room::engine_bytes(&program, program.limits).map_err(|error| anyhow::anyhow!("{error:?}"))?;
    if needed > ram && arguments.ram.is_some() {
        return Err(
            UsageError::new(format!("these rules and limits need {needed} bytes of RAM, and --ram is {ram}")).into()
        );
    } else if needed > ram {
        eprintln!("warning: these rules and limits need more than {} of RAM; give the board's with --ram", Size(ram));
    }
    let (image, output) =
        (image(&book, ram)?, arguments.output.unwrap_or_else(|| arguments.config.with_extension("rules")));
    std::fs::write(&output, &image).with_context(|| format!("cannot write {}", output.display()))?;
    let rules = counted(book.config.rules.len(), "rule");
    println!(
        "{}: {rules} in {} bytes of flash; their state takes {needed} bytes of RAM",
        output.display(),
        image.len()
    );
    println!("That is room for {}.", super::check::room(&program));
    Ok(())
}
