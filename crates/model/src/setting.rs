//! Small values that the configuration sets and many modules read.

use std::fmt;

/// A setting that takes `off`, and whose default behaves unlike the same value written out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Setting<T> {
    #[default]
    Default,
    Off,
    Chosen(T),
}

impl<T> Setting<T> {
    /// The value in force, where the default is off.
    pub fn chosen(self) -> Option<T> {
        if let Self::Chosen(value) = self { Some(value) } else { None }
    }

    /// The value in force, or nothing if it is off.
    pub fn or(self, default: T) -> Option<T> {
        match self {
            Self::Default => Some(default),
            Self::Off => None,
            Self::Chosen(value) => Some(value),
        }
    }
}

/// What becomes of a packet that could not be judged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    Pass,
    #[default]
    Drop,
    Close,
}

/// `Debug` does not show it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A file that is built into the binary.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub path: &'static str,
    pub content_type: &'static str,
    pub body: &'static str,
}
