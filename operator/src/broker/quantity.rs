//! Sizes as Kubernetes writes them.

const UNITS: [(&str, u128); 11] = [
    ("", 1),
    ("Ki", 1 << 10),
    ("Mi", 1 << 20),
    ("Gi", 1 << 30),
    ("Ti", 1 << 40),
    ("Pi", 1 << 50),
    ("k", 10u128.pow(3)),
    ("M", 10u128.pow(6)),
    ("G", 10u128.pow(9)),
    ("T", 10u128.pow(12)),
    ("P", 10u128.pow(15)),
];

/// Reads a size such as `10Gi` or `1.5G`, rounding up to whole bytes as Kubernetes does.
pub fn parse(text: &str) -> Option<u64> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let (_, unit) = UNITS.iter().find(|(name, _)| *name == &text[number.len()..])?;
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    digits.checked_mul(*unit)?.div_ceil(scale).try_into().ok()
}

/// Spells a size exactly and as briefly as possible, in the units that the broker also reads.
pub fn format(bytes: u64) -> String {
    let bytes = u128::from(bytes);
    let exact = UNITS.iter().filter(|(name, unit)| bytes % unit == 0 && !name.starts_with('P'));
    let (name, unit) = exact.max_by_key(|(_, unit)| unit).unwrap_or(&UNITS[0]);
    format!("{}{name}", bytes / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_and_write_back() {
        for (text, spelling) in
            [("10Gi", "10Gi"), (" 1.5 Gi ", "1536Mi"), ("2000M", "2G"), ("1.001Ki", "1026")]
        {
            assert_eq!(parse(text).map(format).as_deref(), Some(spelling));
        }
        for text in ["", "Gi", "-1Gi", "10GB", "1.2.3", "1é", "99999999Pi"] {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }
}
