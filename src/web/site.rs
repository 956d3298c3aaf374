//! The HTTP side: the check of `Host`, and the page's files.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzEncoder;
use tungstenite::http::{HeaderName, StatusCode, header};

use super::activity::Event;
use super::address::{Address, is_own_host};
use super::admission::OneToken;
use super::gateway::Gateway;
use super::relay;
use super::starting::Starter;
use crate::acp::ConnectionInfo;
use crate::error::Result;
use crate::jsonrpc::{Sink, Source};
use crate::session::digest;
use crate::transport::http::{Request, Response};
use crate::transport::websocket::Site;
use crate::transport::{Listener, WebSocketOptions};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src 'self' data:; manifest-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'";
const HEADERS: [(&str, &str); 7] = [
    ("Content-Security-Policy", CONTENT_POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cross-Origin-Opener-Policy", "same-origin"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Cache-Control", "no-cache"),
    ("Vary", "Accept-Encoding"),
];

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_bytes!(concat!("page/", $name)))),*]
    };
}

const FILES: &[(&str, &[u8])] = files![
    "index.html",
    "style.css",
    "manifest.webmanifest",
    "icon.svg",
    "icon-192.png",
    "icon-512.png",
    "offline.js",
    "app.js",
    "link.js",
    "storage.js",
    "state.js",
    "catalogue.js",
    "outbox.js",
    "questions.js",
    "stop.js",
    "session.js",
    "transcript.js",
    "views/parts.js",
    "views/text.js",
    "views/markdown.js",
    "views/tool.js",
    "views/steady.js",
    "views/taps.js",
    "views/actions.js",
    "views/question.js",
    "views/unsent.js",
    "views/form.js",
    "views/composer.js",
    "views/home.js",
    "views/search.js",
    "views/start.js",
    "views/pairing.js",
    "views/session.js",
    "views/items.js",
    "views/scroller.js",
    "copies.js",
    "seen.js",
    "route.js",
    "views/code.js",
    "views/found.js",
    "views/list.js",
    "views/keys.js",
    "views/focus.js",
    "drafts.js",
    "photos.js",
    "queue.js",
    "views/settings.js",
    "views/manage.js",
    "views/signin.js",
    "vendor/preact/preact.mjs",
    "vendor/marked/marked.esm.js",
    "vendor/diff/diff.min.js",
    "vendor/prismjs/prism-core.min.js",
    "vendor/prismjs/prism-markup.min.js",
    "vendor/prismjs/prism-css.min.js",
    "vendor/prismjs/prism-clike.min.js",
    "vendor/prismjs/prism-javascript.min.js",
    "vendor/prismjs/prism-typescript.min.js",
    "vendor/prismjs/prism-jsx.min.js",
    "vendor/prismjs/prism-tsx.min.js",
    "vendor/prismjs/prism-json.min.js",
    "vendor/prismjs/prism-bash.min.js",
    "vendor/prismjs/prism-python.min.js",
    "vendor/prismjs/prism-rust.min.js",
    "vendor/prismjs/prism-go.min.js",
    "vendor/prismjs/prism-c.min.js",
    "vendor/prismjs/prism-cpp.min.js",
    "vendor/prismjs/prism-java.min.js",
    "vendor/prismjs/prism-csharp.min.js",
    "vendor/prismjs/prism-ruby.min.js",
    "vendor/prismjs/prism-sql.min.js",
    "vendor/prismjs/prism-yaml.min.js",
    "vendor/prismjs/prism-toml.min.js",
    "vendor/prismjs/prism-diff.min.js",
    "vendor/prismjs/prism-kotlin.min.js",
    "vendor/prismjs/prism-swift.min.js",
    "vendor/prismjs/prism-docker.min.js",
];

struct Page {
    gateway: Arc<Gateway>,
    origins: Vec<String>,
    /// In the order of `FILES`.
    compressed: Vec<Vec<u8>>,
    /// It changes with any file, so that a page is never made of two releases.
    tag: String,
}

/// Serves the page and `/acp` for the sessions in `dir`. `notify` must not block.
pub fn listen(
    dir: &Path,
    address: Address,
    starter: impl Starter + 'static,
    notify: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Listener> {
    let gateway = Arc::new(Gateway::new(dir, Box::new(starter), Box::new(notify))?);
    let compress = |(_, content): &(&str, &[u8])| {
        let mut compressed = Vec::new();
        GzEncoder::new(*content, Compression::default()).read_to_end(&mut compressed)?;
        Ok(compressed)
    };
    let page = Page {
        gateway: Arc::clone(&gateway),
        origins: address.origins.clone(),
        compressed: FILES.iter().map(compress).collect::<Result<_>>()?,
        tag: format!(
            "W/\"{}\"",
            digest(FILES.iter().map(|(_, content)| *content))
        ),
    };
    // It never gets a token, so it admits nobody. Each connection has a policy of its own.
    let nobody = OneToken::new(gateway.tokens.clone(), Arc::default());
    let mut options = address.origins.iter().fold(
        WebSocketOptions::new(nobody),
        WebSocketOptions::allow_origin,
    );
    options.site = Some(Arc::new(page));
    if let Some(identity) = address.tls {
        options = options.tls(identity);
    }
    gateway.reader.serve_websockets(address.socket, options)
}

impl Page {
    fn respond(&self, request: &Request) -> Option<Response> {
        let value = |name: HeaderName| {
            request
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        // Another name may be a stranger's, pointed at this address to get past the browser's rules.
        let host = value(header::HOST).unwrap_or_default();
        if !is_own_host(&self.origins, host) {
            let why = "this host name is not allowed; give it to `rejoin web` as --public-url";
            return Some(Response::text(StatusCode::FORBIDDEN, why));
        }
        let name = match request.uri().path() {
            "/acp" => return None,
            "/" => "index.html",
            path => path.trim_start_matches('/'),
        };
        let Some(index) = FILES.iter().position(|(own, _)| *own == name) else {
            return Some(Response::text(
                StatusCode::NOT_FOUND,
                "there is no such file",
            ));
        };
        if let Some(refusal) = Response::unless_read(request) {
            return Some(refusal);
        }
        let file = |body: &[u8]| Response::new(StatusCode::OK).body(media_type(name), body);
        let response = if value(header::IF_NONE_MATCH) == Some(&self.tag) {
            Response::new(StatusCode::NOT_MODIFIED)
        } else if value(header::ACCEPT_ENCODING).is_some_and(|codings| codings.contains("gzip")) {
            file(&self.compressed[index]).header("Content-Encoding", "gzip")
        } else {
            file(FILES[index].1)
        };
        Some(response.header("ETag", &self.tag))
    }
}

impl Site for Page {
    fn answer(&self, request: &Request) -> Option<Response> {
        let add = |response: Response, (name, value)| response.header(name, value);
        Some(HEADERS.into_iter().fold(self.respond(request)?, add))
    }

    fn serve(
        &self,
        info: ConnectionInfo,
        source: Box<dyn Source>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        relay::serve(&self.gateway, info, source, sink)
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Page").field(&self.origins).finish()
    }
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js" | "mjs") => "text/javascript; charset=utf-8",
        Some("webmanifest") => "application/manifest+json",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        _ => "text/plain; charset=utf-8",
    }
}
