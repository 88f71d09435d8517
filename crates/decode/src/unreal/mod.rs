//! Unreal Engine's game traffic: `classic` for generations 1 to 3, `modern` for 4 and 5.

mod bunch;
mod classic;
mod control;
mod layouts;
mod modern;
mod records;
#[cfg(test)]
mod tests;
pub(super) mod wire;

pub use classic::Classic;
pub use modern::Modern;
