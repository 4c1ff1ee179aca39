//! Which devices a DeviceClass selects. Drivers' own classes use only `==` and `&&`, so no more of CEL is read.

use barrier_kube::api::device::{Device, DeviceClass};
use serde_json::Value;

pub struct ClassSelector(Vec<Comparison>);

enum Comparison {
    Driver(String),
    Attribute { domain: String, name: String, value: Value },
}

impl ClassSelector {
    /// `None` if it uses anything else.
    pub fn of(class: &DeviceClass) -> Option<Self> {
        let comparisons =
            class.spec.selectors.iter().flat_map(|selector| selector.cel.expression.split("&&"));
        comparisons.map(Comparison::parse).collect::<Option<_>>().map(Self)
    }

    pub fn selects(&self, driver: &str, device: &Device) -> bool {
        self.0.iter().all(|comparison| match comparison {
            Comparison::Driver(wanted) => wanted == driver,
            Comparison::Attribute { domain, name, value } => device.attributes.iter().any(|(key, typed)| {
                key.split_once('/').unwrap_or((driver, key)) == (domain, name)
                    && ["string", "int", "bool"].iter().any(|kind| typed[kind] == *value)
            }),
        })
    }
}

impl Comparison {
    fn parse(text: &str) -> Option<Self> {
        let (subject, literal) = text.split_once("==")?;
        let (subject, value) = (subject.trim(), literal_of(literal)?);
        if subject == "device.driver" {
            return Some(Self::Driver(value.as_str()?.to_owned()));
        }
        let (domain, name) = subject.strip_prefix("device.attributes[")?.split_once("].")?;
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let domain = literal_of(domain)?.as_str()?.to_owned();
        is_plain.then(|| Self::Attribute { domain, name: name.to_owned(), value })
    }
}

fn literal_of(text: &str) -> Option<Value> {
    let value: Value = serde_json::from_str(&text.replace('\'', "\"")).ok()?;
    (value.is_string() || value.is_i64() || value.is_boolean()).then_some(value)
}
