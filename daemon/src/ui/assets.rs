//! The viewer's files, built into the binary.

use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/", $name), include_str!(concat!("../../viewer/", $name)))),*]
    };
}

const PAGE: &str = include_str!("../../viewer/index.html");
const PARTS: &[(&str, &str)] = embedded![
    "api.js",
    "changes.js",
    "charts.js",
    "detail.js",
    "dom.js",
    "exchanges.js",
    "feed.js",
    "format.js",
    "icon.svg",
    "insights.js",
    "json.js",
    "main.js",
    "replay.js",
    "row.js",
    "servers.js",
    "style.css",
    "traffic.js",
    "tree.js",
];

/// These hold no data, and a browser fetches them without the token.
pub fn is_part_of_page(path: &str) -> bool {
    PARTS.iter().any(|(name, _)| *name == path)
}

pub async fn serve(uri: Uri) -> Response {
    let kind = match uri.path().rsplit_once('.') {
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    match PARTS.iter().find(|(name, _)| *name == uri.path()) {
        Some((_, text)) => ([(CONTENT_TYPE, kind)], *text).into_response(),
        None if uri.path() == "/" => Html(PAGE).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
