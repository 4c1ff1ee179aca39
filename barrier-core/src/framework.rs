//! The frameworks whose variables the agent can export.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    Torch,
    Jax,
}

impl Framework {
    pub const ALL: [Self; 2] = [Self::Torch, Self::Jax];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Torch => "torch",
            Self::Jax => "jax",
        }
    }
}
