//! A program as bytes: `ECPR`, a version byte, the length up to the checksum (`u32`), the postcard body, and a
//! CRC-32 of all that. Numbers are little-endian. Whatever follows, such as erased flash, is ignored.

use heapless::Vec;
use serde::{Deserialize, Serialize};

use super::{Expr, Guard, Input, Invalid, Limits, Program, Rule, RuleField, Span, Step, Tracker, Wait};

/// The version of the rule images that this crate writes and reads.
pub const IMAGE_VERSION: u8 = 1;

const MAGIC: &[u8; 4] = b"ECPR";
const LENGTH: core::ops::Range<usize> = 5..9;
const CRC: crc::Crc<u32, crc::NoTable> = crc::Crc::<u32, crc::NoTable>::new(&crc::CRC_32_ISO_HDLC);

/// Why an image was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ImageError {
    /// It does not begin as a rule image does.
    NotAnImage,
    /// Its checksum is wrong.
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

/// A program loaded from an image, with room for `RULES` rules and inputs, `EXPRS` condition nodes,
/// and `ITEMS` of each other thing: fields, windows, steps, waits, guards and names.
#[derive(Debug, Deserialize)]
pub struct Image<'a, const RULES: usize, const ITEMS: usize, const EXPRS: usize> {
    limits: Limits,
    text: &'a str,
    inputs: Vec<Input, RULES>,
    fields: Vec<Span, ITEMS>,
    rules: Vec<Rule, RULES>,
    rule_fields: Vec<RuleField, ITEMS>,
    exprs: Vec<Expr, EXPRS>,
    trackers: Vec<Tracker, ITEMS>,
    steps: Vec<Step, ITEMS>,
    waits: Vec<Wait, ITEMS>,
    guards: Vec<Guard, ITEMS>,
    names: Vec<Span, ITEMS>,
}

impl<'a, const RULES: usize, const ITEMS: usize, const EXPRS: usize> Image<'a, RULES, ITEMS, EXPRS> {
    /// Checks and decodes an image.
    pub fn load(bytes: &'a [u8]) -> Result<Self, ImageError> {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let length = word(LENGTH.start).filter(|_| bytes.starts_with(MAGIC)).ok_or(ImageError::NotAnImage)? as usize;
        let body = bytes.get(LENGTH.end..length).filter(|_| word(length) == Some(CRC.checksum(&bytes[..length])));
        let (body, version) = (body.ok_or(ImageError::Damaged)?, bytes[MAGIC.len()]);
        if version != IMAGE_VERSION {
            return Err(ImageError::Version(version));
        }
        // The checksum and version are right, so only a full table can stop the decoding.
        let image: Self = postcard::from_bytes(body).or(Err(ImageError::TooLarge))?;
        image.program().verify().map_err(ImageError::Invalid)?;
        Ok(image)
    }

    /// The program in the image.
    pub fn program(&self) -> Program<'_> {
        Program {
            limits: self.limits,
            text: self.text,
            inputs: &self.inputs,
            fields: &self.fields,
            rules: &self.rules,
            rule_fields: &self.rule_fields,
            exprs: &self.exprs,
            trackers: &self.trackers,
            steps: &self.steps,
            waits: &self.waits,
            guards: &self.guards,
            names: &self.names,
        }
    }
}
