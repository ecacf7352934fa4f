//! Numbers as spreadsheets write them.

/// What comes between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

const SPACERS: [char; 5] = [' ', '\'', '’', '\u{a0}', '\u{202f}'];

impl DecimalMark {
    /// The plain spelling of a cell, if it is a number with this mark and perhaps grouped thousands.
    pub fn plain(self, cell: &str) -> Option<String> {
        let (mark, other) = if self == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        let unsigned = cell.trim_start_matches(['-', '+', '−']);
        let (whole, fraction) = unsigned.split_once(mark).unwrap_or((unsigned, "0"));
        let groups: Vec<&str> = whole.split(|c| c == other || SPACERS.contains(&c)).collect();
        let is_grouped = groups.len() == 1
            || ((1..=3).contains(&groups[0].len())
                && !groups[0].starts_with('0')
                && groups[1..].iter().all(|group| group.len() == 3));
        let plain = format!("{}{}.{fraction}", if cell.starts_with(['-', '−']) { "-" } else { "" }, groups.concat());
        (is_grouped
            && groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
            && !unsigned.is_empty()
            && plain.parse::<f64>().is_ok())
        .then_some(plain)
    }

    /// The mark that a cell must have, if it is a number in only one way.
    pub fn shown_by(cell: &str) -> Option<DecimalMark> {
        match (DecimalMark::Point.plain(cell), DecimalMark::Comma.plain(cell)) {
            (Some(_), None) => Some(DecimalMark::Point),
            (None, Some(_)) => Some(DecimalMark::Comma),
            _ => None,
        }
    }
}

/// Whether a cell could be a number that the plain parser would miss or misread.
#[inline]
pub fn is_unusual(cell: &str, may_be_local: bool, mark: Option<DecimalMark>) -> bool {
    let is_odd =
        |byte: u8| matches!(byte, b',' | b' ' | b'\'' | 0x80..) || (byte == b'.' && mark == Some(DecimalMark::Comma));
    if may_be_local { cell.bytes().any(is_odd) && !cell.contains(':') } else { cell.starts_with('−') }
}

/// A cell such as `1,234` is a number in two ways, and nothing says which.
pub struct AmbiguousNumber;

/// The plain spelling of a number that is written in some local way. Other cells give `None`.
pub fn local_number(cell: &str, mark: Option<DecimalMark>) -> Result<Option<String>, AmbiguousNumber> {
    Ok(match (DecimalMark::Point.plain(cell), DecimalMark::Comma.plain(cell), mark) {
        (Some(point), Some(comma), _) if point == comma => {
            Some(point).filter(|_| !cell.is_ascii() || cell.contains(SPACERS))
        }
        (Some(_), Some(comma), Some(DecimalMark::Comma)) => Some(comma),
        (Some(_), Some(_), None) if cell.contains(',') => return Err(AmbiguousNumber),
        (point, comma, _) => point.or(comma),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_numbers_are_read_only_where_they_are_certain() {
        let read =
            |cell, mark| local_number(cell, mark).ok().map(|plain| plain.and_then(|plain| plain.parse::<f64>().ok()));
        assert_eq!(read("-4,5", None), Some(Some(-4.5)));
        assert_eq!(read("1.234,5", None), Some(Some(1234.5)));
        assert_eq!(read("1,234.5", None), Some(Some(1234.5)));
        assert_eq!(read("0,125", None), Some(Some(0.125)));
        assert_eq!(read("1,234", None), None);
        assert_eq!(read("1,234", Some(DecimalMark::Comma)), Some(Some(1.234)));
        assert_eq!(read("1.234", Some(DecimalMark::Comma)), Some(Some(1234.0)));
        assert_eq!(read("auto, eco", None), Some(None));
        assert_eq!(read("007", None), Some(None));
    }
}
