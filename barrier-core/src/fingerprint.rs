use sha2::{Digest, Sha256};

/// A short stand-in for an identity. It is stored, so its derivation must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint<const BYTES: usize>(pub(crate) [u8; BYTES]);

impl<const BYTES: usize> Fingerprint<BYTES> {
    pub fn of(identity: impl AsRef<[u8]>) -> Self {
        let digest = Sha256::digest(identity);
        Self(std::array::from_fn(|byte| digest[byte]))
    }

    /// Its last 8 bytes.
    pub fn to_u64(self) -> u64 {
        self.0.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    pub(crate) fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

/// In hexadecimal.
impl<const BYTES: usize> std::fmt::Display for Fingerprint<BYTES> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_the_start_of_the_sha256() {
        assert_eq!(Fingerprint::<4>::of("abc").0, [0xba, 0x78, 0x16, 0xbf]);
    }
}
