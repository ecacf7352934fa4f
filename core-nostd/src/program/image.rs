//! A program as bytes: `ECPR`, a version byte, the length up to the checksum (`u32`), the postcard body, and a
//! CRC-32 of all that. Numbers are little-endian. Whatever follows, such as erased flash, is ignored.

use heapless::{Vec, VecView};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;

/// The version of the rule images that this crate writes and reads.
pub const IMAGE_VERSION: u8 = 2;

/// Two changes a year, for [`IMAGE_YEARS`].
const ZONE_OFFSETS: usize = 104;

/// The years for which an image has room for a time zone's changes of offset.
pub const IMAGE_YEARS: core::ops::Range<i16> = 2025..2075;

const MAGIC: &[u8; 4] = b"ECPR";
const LENGTH: core::ops::Range<usize> = 5..9;
const CRC: crc::Crc<u32, crc::NoTable> = crc::Crc::<u32, crc::NoTable>::new(&crc::CRC_32_ISO_HDLC);

/// Why an image was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ImageError {
    /// It does not begin as a rule image does.
    NotAnImage,
    /// Its checksum is wrong, or it ends too soon.
    Damaged,
    /// It has this format version, which is not [`IMAGE_VERSION`].
    Version(u8),
    /// It does not fit the tables or the buffer given.
    TooLarge,
    /// It holds no valid program.
    Invalid(Invalid),
}

/// Writes a program as an image, and returns the part of `buffer` that it takes.
pub fn write_image<'a>(program: &Program<'_>, buffer: &'a mut [u8]) -> Result<&'a [u8], ImageError> {
    let length =
        postcard::to_slice(&(MAGIC, IMAGE_VERSION, [0u8; 4], program), buffer).or(Err(ImageError::TooLarge))?.len();
    buffer[LENGTH].copy_from_slice(&(length as u32).to_le_bytes());
    let checksum = CRC.checksum(&buffer[..length]).to_le_bytes();
    let image = buffer.get_mut(..length + checksum.len()).ok_or(ImageError::TooLarge)?;
    image[length..].copy_from_slice(&checksum);
    Ok(image)
}

/// The tables of a program from an image, with room for `RULES` rules and inputs, `EXPRS` condition nodes,
/// and `ITEMS` of each other thing: fields, windows, steps, settings and so on. It has room for one time zone.
#[derive(Debug, Default)]
pub struct Image<const RULES: usize, const ITEMS: usize, const EXPRS: usize> {
    inputs: Vec<Input, RULES>,
    stages: Vec<Stage, RULES>,
    fields: Vec<Span, ITEMS>,
    columns: Vec<Column, ITEMS>,
    rules: Vec<Rule, RULES>,
    rule_fields: Vec<RuleField, ITEMS>,
    exprs: Vec<Expr, EXPRS>,
    trackers: Vec<Tracker, ITEMS>,
    steps: Vec<Step, ITEMS>,
    transitions: Vec<Transition, ITEMS>,
    guards: Vec<Guard, ITEMS>,
    names: Vec<Span, ITEMS>,
    counters: Vec<Counter, ITEMS>,
    settings: Vec<Setting, ITEMS>,
    periods: Vec<Period, ITEMS>,
    zone_offsets: Vec<ZoneOffset, ZONE_OFFSETS>,
}

/// Decodes the next table in place: returned by value, the tables take more stack than a small board has.
fn fill<'t, T: DeserializeOwned>(table: &'t mut VecView<T>, body: &mut &[u8]) -> Result<&'t [T], ImageError> {
    table.clear();
    for _ in 0..take::<u32>(body)? {
        table.push(take(body)?).or(Err(ImageError::TooLarge))?;
    }
    Ok(table)
}

fn take<'a, T: Deserialize<'a>>(body: &mut &'a [u8]) -> Result<T, ImageError> {
    let (value, rest) = postcard::take_from_bytes(body).or(Err(ImageError::Damaged))?;
    *body = rest;
    Ok(value)
}

impl<const RULES: usize, const ITEMS: usize, const EXPRS: usize> Image<RULES, ITEMS, EXPRS> {
    /// Checks an image, decodes it into these tables, and returns its program.
    pub fn load<'a>(&'a mut self, bytes: &'a [u8]) -> Result<Program<'a>, ImageError> {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let length = word(LENGTH.start).filter(|_| bytes.starts_with(MAGIC)).ok_or(ImageError::NotAnImage)? as usize;
        let body = bytes.get(LENGTH.end..length).filter(|_| word(length) == Some(CRC.checksum(&bytes[..length])));
        let (body, version) = (&mut body.ok_or(ImageError::Damaged)?, bytes[MAGIC.len()]);
        if version != IMAGE_VERSION {
            return Err(ImageError::Version(version));
        }
        let program = Program {
            limits: take(body)?,
            named_keys: take(body)?,
            text: take(body)?,
            inputs: fill(&mut self.inputs, body)?,
            stages: fill(&mut self.stages, body)?,
            fields: fill(&mut self.fields, body)?,
            columns: fill(&mut self.columns, body)?,
            rules: fill(&mut self.rules, body)?,
            rule_fields: fill(&mut self.rule_fields, body)?,
            exprs: fill(&mut self.exprs, body)?,
            trackers: fill(&mut self.trackers, body)?,
            steps: fill(&mut self.steps, body)?,
            transitions: fill(&mut self.transitions, body)?,
            guards: fill(&mut self.guards, body)?,
            names: fill(&mut self.names, body)?,
            counters: fill(&mut self.counters, body)?,
            settings: fill(&mut self.settings, body)?,
            periods: fill(&mut self.periods, body)?,
            zone_offsets: fill(&mut self.zone_offsets, body)?,
        };
        program.verify().map_err(ImageError::Invalid)?;
        Ok(program)
    }
}
