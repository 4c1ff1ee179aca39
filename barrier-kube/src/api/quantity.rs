//! Resource quantities, such as `500m`, `1.5Gi` and `1e3`.

use std::fmt;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// In thousandths, rounded up as Kubernetes does. What is too large saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(pub i128);

/// Far above any real amount, and far below where sums overflow.
const LARGEST: i128 = 1 << 80;

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let text = text.strip_prefix('+').unwrap_or(text);
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let (twos, tens) = scale(suffix)?;
        let tens = i64::from(tens) + 3 - fraction.len() as i64;
        let power = 10_i128.saturating_pow(u32::try_from(tens.unsigned_abs()).unwrap_or(u32::MAX));
        let binary = digits.saturating_mul(1 << twos);
        let thousandths = if tens >= 0 {
            binary.saturating_mul(power)
        } else {
            binary / power + i128::from(binary % power > 0)
        };
        Some(Self(thousandths.min(LARGEST)))
    }

    /// A CRD keeps a quantity as it was written, so it may be a number.
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MEBI: i128 = 1000 << 20;
        match self.0 {
            amount if amount > 0 && amount % MEBI == 0 => write!(out, "{}Mi", amount / MEBI),
            amount if amount % 1000 == 0 => write!(out, "{}", amount / 1000),
            amount => write!(out, "{amount}m"),
        }
    }
}

/// A suffix as powers of two and of ten.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    if let Some(step) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|binary| *binary == suffix) {
        return Some((10 * (step as u32 + 1), 0));
    }
    if let Some(step) =
        ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|decimal| *decimal == suffix)
    {
        return Some((0, 3 * (step as i32 - 3)));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// A malformed quantity reads as zero: one bad object must not stop a watch.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from_json(&Value::deserialize(deserializer)?).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn quantities_are_read_in_every_notation() {
        let cases = [
            ("500m", 500),
            ("2", 2000),
            (".5", 500),
            ("1.5Ki", 1_536_000),
            ("1e3", 1_000_000),
            ("1k", 1_000_000),
            ("100n", 1),
            ("1E", 10_i128.pow(21)),
            ("1e999", LARGEST),
        ];
        for (text, thousandths) in cases {
            assert_eq!(Quantity::parse(text), Some(Quantity(thousandths)), "{text}");
            assert_eq!(Quantity::parse(&Quantity(thousandths).to_string()), Some(Quantity(thousandths)));
        }
        for text in ["", "Gi", "1GB", "1.2.3", "-1"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(3000))]

        #[test]
        fn any_text_is_refused_or_in_range(text in "[0-9.]{0,45}([eE][-+]?[0-9]{1,11}|[KMEnm]i?|\\PC)?") {
            prop_assert!(Quantity::parse(&text).is_none_or(|quantity| (0..=LARGEST).contains(&quantity.0)));
        }
    }
}
