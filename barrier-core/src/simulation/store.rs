//! An object under compare-and-swap and an epoch, as the server's store keeps one.

#[derive(Clone, Debug, Default)]
pub struct Stored<T> {
    epoch: u32,
    version: u32,
    pub value: T,
}

/// What becomes of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Answered,
    Dropped,
    ReplyLost,
}

impl<T: Clone> Stored<T> {
    /// A leader's own copy, unless a later one has taken over.
    pub fn claim(&mut self, epoch: u32, fate: Fate) -> Option<Self> {
        if fate == Fate::Dropped || self.epoch > epoch {
            return None;
        }
        (self.epoch, self.version) = (epoch, self.version + 1);
        (fate == Fate::Answered).then(|| self.clone())
    }

    /// Returns whether the writer knows that `copy` is stored. A conflict makes it read again.
    pub fn swap(&mut self, copy: &mut Self, fate: Fate, is_fenced: bool) -> bool {
        if fate == Fate::Dropped {
            return false;
        }
        if copy.version != self.version {
            if self.epoch <= copy.epoch || !is_fenced {
                copy.version = self.version;
            }
            return false;
        }
        *self = Self { version: self.version + 1, ..copy.clone() };
        copy.version += u32::from(fate == Fate::Answered);
        fate == Fate::Answered
    }

    /// Somebody else edits its metadata.
    pub fn touch(&mut self) {
        self.version += 1;
    }
}
