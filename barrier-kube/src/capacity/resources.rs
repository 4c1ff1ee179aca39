use std::sync::Arc;

/// Starts the name of what each node has exactly one of, such as a host port. The rest is for people.
pub const ONE_A_NODE: &str = "1:";

/// Amounts by resource name, in thousandths. A balance may be negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources(Vec<(Arc<str>, i128)>);

impl Resources {
    pub fn get(&self, name: &str) -> i128 {
        self.0.iter().find(|(known, _)| **known == *name).map_or(0, |&(_, amount)| amount)
    }

    /// Even with an amount of zero.
    pub fn names(&self, name: &str) -> bool {
        self.0.iter().any(|(known, _)| **known == *name)
    }

    /// The amounts above zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i128)> {
        self.0.iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| (&**name, *amount))
    }

    pub fn add(&mut self, other: &Self, times: i128) {
        self.merge(other, |ours, theirs| ours.saturating_add(theirs.saturating_mul(times)));
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, i128::max);
    }

    /// Takes `other`'s amount for each resource that it names.
    pub fn overwrite(&mut self, other: &Self) {
        self.merge(other, |_, theirs| theirs);
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(i128, i128) -> i128) {
        for (name, amount) in &other.0 {
            match self.0.binary_search_by(|(known, _)| known.cmp(name)) {
                Ok(found) => self.0[found].1 = combine(self.0[found].1, *amount),
                Err(place) => self.0.insert(place, (name.clone(), combine(0, *amount))),
            }
        }
    }
}

impl<Name: Into<Arc<str>>> FromIterator<(Name, i128)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, i128)>>(amounts: I) -> Self {
        let mut amounts: Vec<_> = amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect();
        amounts.sort();
        Self(amounts)
    }
}

/// Like `16 cpu`, `500m cpu` or `2Gi memory`.
pub fn describe(name: &str, thousandths: i128) -> String {
    let whole = thousandths.saturating_add(999) / 1000;
    let is_bytes =
        name.ends_with("memory") || name.ends_with("ephemeral-storage") || name.starts_with("hugepages-");
    let mebibytes = whole.saturating_add((1 << 20) - 1) >> 20;
    match () {
        () if is_bytes && mebibytes % 1024 == 0 => format!("{}Gi {name}", mebibytes / 1024),
        () if is_bytes => format!("{mebibytes}Mi {name}"),
        () if name == "pods" => format!("{whole} pod slot{}", if whole == 1 { "" } else { "s" }),
        () if thousandths % 1000 == 0 => format!("{whole} {name}"),
        () => format!("{thousandths}m {name}"),
    }
}
