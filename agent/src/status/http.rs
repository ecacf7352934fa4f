//! The read-only pages: `/`, `/status.json`, `/metrics` and `/healthz`.

use std::rc::Rc;

use super::{Status, metrics};

const PAGE: &str = concat!(include_str!("page.html"), "<style>", include_str!("../style.css"), "</style>");
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:";
const PLAIN: &str = "text/plain; charset=utf-8";

/// Whole responses. All clients share them, so many clients cost no more memory than one.
pub struct Pages {
    json: Rc<[u8]>,
    metrics: Rc<[u8]>,
    health: Rc<[u8]>,
}

fn response(status: &str, content_type: &str, body: &str) -> Rc<[u8]> {
    let headers =
        format!("Content-Type: {content_type}\r\nContent-Length: {}\r\nContent-Security-Policy: {POLICY}", body.len());
    format!("HTTP/1.1 {status}\r\n{headers}\r\nX-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n{body}").into_bytes().into()
}

impl Pages {
    pub fn of(status: &Status) -> Pages {
        let faults = status.faults();
        Pages {
            json: response("200 OK", "application/json", &serde_json::to_string(status).unwrap_or_default()),
            metrics: response("200 OK", "text/plain; version=0.0.4; charset=utf-8", &metrics::render(status)),
            health: if faults.is_empty() {
                response("200 OK", PLAIN, "ok\n")
            } else {
                response("503 Service Unavailable", PLAIN, &(faults.join("\n") + "\n"))
            },
        }
    }
}

/// The response to a request, or nothing if that is not yet whole. `pages` gives none if the agent does not answer.
pub fn respond(request: &[u8], pages: impl FnOnce() -> Option<Rc<Pages>>) -> Option<Rc<[u8]>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    match parsed.parse(request) {
        Ok(httparse::Status::Partial) => return None,
        Ok(_) if matches!(parsed.method, Some("GET" | "HEAD")) => {}
        Ok(_) => return Some(response("405 Method Not Allowed", PLAIN, "this page is read-only\n")),
        Err(_) => return Some(response("400 Bad Request", PLAIN, "this is not HTTP\n")),
    }
    let live = |page: fn(&Pages) -> &Rc<[u8]>| {
        pages().map_or_else(
            || response("503 Service Unavailable", PLAIN, "the agent does not answer\n"),
            |pages| page(&pages).clone(),
        )
    };
    let whole = match parsed.path?.split('?').next()? {
        "/" => response("200 OK", "text/html; charset=utf-8", PAGE),
        "/page.js" => response("200 OK", "text/javascript; charset=utf-8", include_str!("page.js")),
        "/status.json" => live(|pages| &pages.json),
        "/metrics" => live(|pages| &pages.metrics),
        "/healthz" => live(|pages| &pages.health),
        _ => response("404 Not Found", PLAIN, "there are /, /status.json, /metrics and /healthz\n"),
    };
    Some(if parsed.method == Some("HEAD") {
        whole[..memchr::memmem::find(&whole, b"\r\n\r\n")? + 4].into()
    } else {
        whole
    })
}
