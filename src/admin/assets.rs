//! The inspector's files, built into the binary.

use crate::config::Page;

macro_rules! file {
    ($path:expr, $file:literal, $type:literal) => {
        Page {
            path: $path,
            content_type: concat!($type, "; charset=utf-8"),
            body: include_str!(concat!("../../web/inspector/", $file)),
        }
    };
}

/// The inspector's page.
pub const PAGE: Page = file!("/", "index.html", "text/html");

/// Every file that the page loads. They hold no data, so anyone may have them.
pub const ASSETS: &[Page] = &[];
