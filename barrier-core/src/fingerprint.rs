use sha2::{Digest, Sha256};

/// A short stand-in for an identity. It is stored, so its derivation must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint<const BYTES: usize>(pub(crate) [u8; BYTES]);

impl<const BYTES: usize> Fingerprint<BYTES> {
    pub fn of(identity: impl AsRef<[u8]>) -> Self {
        let digest = Sha256::digest(identity);
        Self(std::array::from_fn(|byte| digest[byte]))
    }

    pub(crate) fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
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
