//! What a sweep computes.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Goal {
    Output,
    Dq,
    Dk,
    Dv,
    DkAndDv,
    /// With dq too, which all jobs add to.
    AllGradients,
    /// The dq that those have left in floats.
    RoundedDq,
    DMask,
}

impl Goal {
    /// For people.
    pub fn result(self) -> &'static str {
        match self {
            Self::Output => "o",
            Self::Dq | Self::RoundedDq => "dq",
            Self::Dk => "dk",
            Self::Dv => "dv",
            Self::DkAndDv => "dk and dv",
            Self::AllGradients => "dk, dv and an unordered dq",
            Self::DMask => "the mask's gradient",
        }
    }

    pub fn owns_keys(self) -> bool {
        matches!(self, Self::Dk | Self::Dv | Self::DkAndDv | Self::AllGradients)
    }
}
