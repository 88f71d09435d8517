//! The inspector's files, built into the binary.

use crate::model::Page;

macro_rules! page {
    ($path:expr, $file:literal, $type:literal) => {
        Page {
            path: $path,
            content_type: concat!($type, "; charset=utf-8"),
            body: include_str!(concat!("../../web/inspector/", $file)),
        }
    };
}

/// The inspector's page.
pub const PAGE: Page = page!("/", "index.html", "text/html");

/// The files that the page loads. They hold no data, so they need no token.
pub const ASSETS: &[Page] = &[
    page!("/assets/actions.js", "actions.js", "text/javascript"),
    page!("/assets/api.js", "api.js", "text/javascript"),
    page!("/assets/base.css", "base.css", "text/css"),
    page!("/assets/charts.js", "charts.js", "text/javascript"),
    page!("/assets/commands.js", "commands.js", "text/javascript"),
    page!("/assets/dissect.js", "dissect.js", "text/javascript"),
    page!("/assets/dom.js", "dom.js", "text/javascript"),
    page!("/assets/format.js", "format.js", "text/javascript"),
    page!("/assets/main.js", "main.js", "text/javascript"),
    page!("/assets/overview.js", "overview.js", "text/javascript"),
    page!("/assets/packets.js", "packets.js", "text/javascript"),
    page!("/assets/poll.js", "poll.js", "text/javascript"),
    page!("/assets/rooms.js", "rooms.js", "text/javascript"),
    page!("/assets/servers.js", "servers.js", "text/javascript"),
    page!("/assets/session.js", "session.js", "text/javascript"),
    page!("/assets/sessions.js", "sessions.js", "text/javascript"),
    page!("/assets/status.js", "status.js", "text/javascript"),
    page!("/assets/store.js", "store.js", "text/javascript"),
    page!("/assets/views.css", "views.css", "text/css"),
    page!("/assets/widgets.js", "widgets.js", "text/javascript"),
];
