//! What the drafting of readings keeps between messages.

use crate::compile::Rulebook;
use crate::decode::FieldSurvey;
use crate::decode::batch::Place;
use crate::decode::repeats::Repeats;

pub struct Workspace {
    /// The parts of the key that have come, each with its number. The last for a number counts.
    pub(super) key_parts: Vec<(usize, Place)>,
    pub(super) tag_name: String,
    pub(super) tag_value: String,
    pub survey: FieldSurvey,
    pub(in crate::decode) repeats: Repeats,
}

impl Workspace {
    pub fn new(book: &Rulebook) -> Workspace {
        Workspace {
            key_parts: Vec::new(),
            tag_name: String::new(),
            tag_value: String::new(),
            survey: FieldSurvey::new(book),
            repeats: Repeats::default(),
        }
    }

    #[inline]
    pub(super) fn forget_draft(&mut self, inherited_key_parts: usize) {
        self.key_parts.truncate(inherited_key_parts);
        self.tag_name.clear();
        self.tag_value.clear();
    }
}
