//! Numbers and units as profilers print them, in any locale.

/// A cell that should hold a number.
#[derive(Clone, Copy)]
pub(super) struct Quantity<'a> {
    pub text: &'a str,
    /// The table has semicolons between its cells, as in the locales where a point groups digits.
    pub has_semicolons: bool,
}

/// The value is `digits` divided by ten to the power of `places`.
struct Decimal {
    digits: u128,
    places: u32,
}

impl Decimal {
    fn value(&self) -> f64 {
        self.digits as f64 / 10_f64.powi(self.places as i32)
    }
}

/// It prints as the rest of a sentence about the cell.
pub(super) type Problem = String;

impl Quantity<'_> {
    /// Returns whether the profiler has left this figure out.
    pub fn is_missing(self) -> bool {
        matches!(self.text, "" | "n/a" | "N/A" | "nan")
    }

    pub fn whole(self) -> Result<u64, Problem> {
        if let Ok(number) = self.text.parse() {
            return Ok(number);
        }
        let Decimal { digits, places } = self.decimal(true)?;
        let one = 10_u128.pow(places);
        u64::try_from(digits / one).ok().filter(|_| digits % one == 0).ok_or("is not a whole number in range".into())
    }

    pub fn microseconds(self, unit: &str) -> Result<f64, Problem> {
        let nanoseconds = match unit.to_lowercase().as_str() {
            "ns" | "nsec" | "nsecond" => 1.0,
            "us" | "µs" | "μs" | "usec" | "usecond" => 1e3,
            "ms" | "msec" | "msecond" => 1e6,
            "s" | "sec" | "second" => 1e9,
            _ => return Err(format!("has the unit `{}`, which is no time", unit.escape_debug())),
        };
        let value = self.decimal(nanoseconds == 1.0)?.value();
        if value == 0.0 && nanoseconds > 1e3 {
            return Err("is rounded to nothing; export the times in nanoseconds".into());
        }
        Ok(value * nanoseconds / 1e3)
    }

    /// Returns `None` if the figure is too coarse to plan with.
    pub fn bytes(self, unit: &str) -> Result<Option<u32>, Problem> {
        let bytes = match unit.to_lowercase().trim_end_matches("/block") {
            "byte" | "b" => self.whole()? as f64,
            "kbyte" => {
                // Nsight Compute rounds to ten bytes at worst. Nearly all sizes are multiples of 16, and only one of
                // those can be that near.
                let kilobytes = self.decimal(false)?;
                let bytes = (kilobytes.value() * 1e3).round();
                let aligned = (bytes / 16.0).round() * 16.0;
                if kilobytes.places < 3 && (aligned - bytes).abs() <= 5.0 { aligned } else { bytes }
            }
            _ => return Ok(None),
        };
        u32::try_from(bytes as u64).map(Some).map_err(|_| "is too large".into())
    }

    /// `1,024` and `1.024` are both a thousand and more if the figure `is_whole` by its nature.
    fn decimal(self, is_whole: bool) -> Result<Decimal, Problem> {
        let not_a_number = || Problem::from("is not a number");
        let text = self.text.replace([' ', '\u{a0}', '\u{202f}', '\'', '’'], "");
        if text.contains(['E', 'e']) && text.replace(',', ".").parse::<f64>().is_ok() {
            return Err("has lost digits, as in a spreadsheet; give the file as the profiler wrote it".into());
        }

        let (mut integer, mut fraction) = (text.as_str(), "");
        if let Some(last) = text.rfind(['.', ',']) {
            let (before, mark, after) = (&text[..last], &text[last..=last], &text[last + 1..]);
            let may_group = after.len() == 3 && matches!(before.len(), 1..=3) && !before.starts_with('0');
            if may_group && !is_whole && (mark == "," || self.has_semicolons) {
                return Err("may have a decimal mark or a mark for thousands; export it in base units".into());
            }
            let is_grouping = before.contains(mark) || (may_group && is_whole);
            if !is_grouping {
                (integer, fraction) = (before, after);
            }
        }
        if integer.split(['.', ',']).skip(1).any(|group| group.len() != 3) || fraction.len() > 20 {
            return Err(not_a_number());
        }
        let digits = (integer.replace(['.', ','], "") + fraction).parse().map_err(|_| not_a_number())?;
        Ok(Decimal { digits, places: fraction.len() as u32 })
    }
}

/// Reads three sizes, such as `(128, 1, 1)` or `128  1  1`.
pub(super) fn triple(text: &str) -> Option<[u64; 3]> {
    let sizes = text.split(['(', ')', ',', ' ']).filter(|size| !size.is_empty());
    sizes.map(|size| size.parse().ok()).collect::<Option<Vec<u64>>>()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(text: &str) -> Quantity<'_> {
        Quantity { text, has_semicolons: false }
    }

    #[test]
    fn numbers_in_any_locale() {
        for text in
            ["21058944", "21,058,944", "21.058.944", "21\u{202f}058\u{202f}944", "21,058,944.00", "21.058.944,00"]
        {
            assert_eq!(cell(text).whole(), Ok(21_058_944), "{text}");
            assert_eq!(cell(text).microseconds("nsecond"), Ok(21_058.944), "{text}");
        }
        assert_eq!((cell("1,024").whole(), cell("1.024").whole()), (Ok(1024), Ok(1024)));
        assert_eq!((cell("23,5").microseconds("us"), cell("1.125").microseconds("ms")), (Ok(23.5), Ok(1125.0)));
        assert_eq!(cell("12075022762977569").whole(), Ok(12_075_022_762_977_569));
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["1,125", "1,23,4", "-5", "1.2E+16", "inf", "", "1.2.3", "0.0000"] {
            assert!(cell(text).microseconds("ms").is_err(), "{text}");
        }
        assert!(Quantity { text: "1.125", has_semicolons: true }.microseconds("us").is_err());
        assert!(cell("12.5").whole().is_err() && cell("5").microseconds("cycle").is_err());
    }

    #[test]
    fn scaled_bytes() {
        for (text, bytes) in [("49.15", 49152), ("205.70", 205_696), ("1.028000", 1028), ("1.00", 1000), ("0", 0)] {
            assert_eq!(cell(text).bytes("Kbyte/block"), Ok(Some(bytes)), "{text}");
        }
        assert_eq!(cell("0.000").bytes("MB"), Ok(None));
    }
}
