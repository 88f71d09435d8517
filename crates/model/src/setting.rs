//! Small values that the configuration sets and many modules read.

/// A setting that can be `off`, and whose default behaves differently from the same value written
/// out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Setting<T> {
    #[default]
    Default,
    Off,
    Chosen(T),
}

impl<T> Setting<T> {
    /// Returns the value of a setting that is off by default.
    pub fn chosen(self) -> Option<T> {
        if let Self::Chosen(value) = self { Some(value) } else { None }
    }

    /// Returns the chosen value or `default`, or `None` if the setting is off.
    pub fn or(self, default: T) -> Option<T> {
        match self {
            Self::Default => Some(default),
            Self::Off => None,
            Self::Chosen(value) => Some(value),
        }
    }
}

/// What happens to a packet on which a decoder or a script fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    Pass,
    #[default]
    Drop,
    Close,
}

/// A string that `Debug` does not show.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("Secret(..)")]
pub struct Secret(pub String);

/// A file that is built into the binary.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub path: &'static str,
    pub content_type: &'static str,
    pub body: &'static str,
}
