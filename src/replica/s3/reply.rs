//! A server's reply, and the cause of a refusal. A signed URL is a secret, and an error's body may
//! quote one, so neither goes into a message.

use std::io::{self, ErrorKind, Read};
use std::time::{Duration, Instant, SystemTime};

use jiff::fmt::rfc2822::DateTimeParser;
use ureq::http::{HeaderMap, Response};

use super::http::TIMEOUT;
use crate::replica::objects::OUTAGE;

/// A body that only trickles is given up, like one that stalls.
const SLOWEST_BYTES_PER_SECOND: usize = 4 << 10;
const READ_BYTES: u64 = 16 << 10;
/// S3 allows 15 minutes, and refuses a URL that was signed in its future by less.
const NOTABLE_SKEW: Duration = Duration::from_secs(300);

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl Reply {
    pub(super) fn read(response: Response<ureq::Body>, most: u64) -> Result<Self, ureq::Error> {
        let (head, body) = response.into_parts();
        let mut reader = body.into_with_config().limit(most).reader();
        let (mut body, mut buffer, began) = (Vec::new(), [0; READ_BYTES as usize], Instant::now());
        while let read @ 1.. = reader.read(&mut buffer)? {
            body.extend_from_slice(&buffer[..read]);
            let earned = Duration::from_secs((body.len() / SLOWEST_BYTES_PER_SECOND) as u64);
            if began.elapsed() > TIMEOUT + earned {
                return Err(ureq::Error::Timeout(ureq::Timeout::RecvBody));
            }
        }
        Ok(Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn tag(&self) -> io::Result<String> {
        let none = || io::Error::new(ErrorKind::Unsupported, "the store sends no ETag");
        self.header("etag").map(str::to_owned).ok_or_else(none)
    }

    /// AWS's name for the error.
    pub(super) fn code(&self) -> &str {
        let code = str::from_utf8(&self.body)
            .ok()
            .and_then(|body| body.split_once("<Code>")?.1.split_once("</Code>"));
        code.map(|(code, _)| code)
            .filter(|code| code.len() <= 64 && code.bytes().all(is_plain))
            .unwrap_or_default()
    }

    pub(super) fn detail(&self) -> String {
        let detail = format!("HTTP {} {}", self.status, self.code());
        detail.trim_end().to_owned()
    }

    /// A 404 from anything else, such as a proxy, must not pass for the end of a log.
    pub(super) fn is_missing_key(&self) -> bool {
        self.status == 404 && self.code() == "NoSuchKey"
    }

    /// 409 is two conditional writes at once, and 503 is a request to slow down.
    pub(super) fn may_pass(&self) -> bool {
        matches!(self.status, 408 | 409 | 429 | 500 | 502..=504)
            || (self.status == 400 && self.code() == "RequestTimeout")
    }

    /// Whether other credentials might be served.
    pub(super) fn refuses_credentials(&self) -> bool {
        matches!(self.status, 401 | 403)
            || (self.status == 400 && (self.says_expired() || self.code() == "InvalidToken"))
    }

    fn says_expired(&self) -> bool {
        matches!(self.code(), "ExpiredToken" | "TokenRefreshRequired")
    }

    /// A signed URL from a wrong clock is only denied, so the store's own date has to tell.
    fn skew(&self) -> Option<String> {
        let date = DateTimeParser::new().parse_timestamp(self.header("date")?);
        let (skew, side) = match SystemTime::now().duration_since(date.ok()?.into()) {
            Ok(skew) => (skew, "ahead of"),
            Err(behind) => (behind.duration(), "behind"),
        };
        let minutes = (skew.as_secs() + 30) / 60;
        (skew > NOTABLE_SKEW)
            .then(|| format!("this machine's clock is {minutes} minutes {side} the store's"))
    }

    /// `origin` says where the credentials came from.
    pub(super) fn error(&self, origin: &str) -> io::Error {
        use ErrorKind::{InvalidInput, NotFound, PermissionDenied, Unsupported};
        let skew = self.skew().filter(|_| self.refuses_credentials());
        let (kind, cause) = match (self.status, self.code(), skew) {
            (429, ..) => (OUTAGE, "the store limits the rate of requests".into()),
            _ if self.may_pass() => (OUTAGE, "the store is not available".into()),
            _ if self.says_expired() => (
                PermissionDenied,
                format!("the credentials from {origin} have expired"),
            ),
            (.., Some(skew)) => (InvalidInput, skew),
            (_, "RequestTimeTooSkewed", _) => {
                (InvalidInput, "this machine's clock is wrong".into())
            }
            (_, "NoSuchBucket", _) => (NotFound, "there is no such bucket".into()),
            (301 | 307, ..) | (_, "AuthorizationQueryParametersError", _) => (
                InvalidInput,
                "the bucket is in another region; set REJOIN_STORE_REGION or AWS_REGION".into(),
            ),
            (407, ..) => (PermissionDenied, "the proxy asks for a password".into()),
            _ if self.refuses_credentials() => (
                PermissionDenied,
                format!(
                    "the credentials from {origin} were refused: they are wrong, have expired or lack a right"
                ),
            ),
            (501, ..) => (Unsupported, "the store lacks conditional writes".into()),
            _ => (InvalidInput, "the store refused a request".into()),
        };
        io::Error::new(kind, format!("{cause} ({})", self.detail()))
    }
}

pub(super) fn why_unreachable(error: ureq::Error) -> String {
    match error {
        ureq::Error::Io(cause) => cause.to_string(),
        ureq::Error::BadUri(_) | ureq::Error::RequireHttpsOnly(_) => "a bad address".into(),
        other => other.to_string(),
    }
}

pub(super) fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

/// The text of an element's first child with this name.
pub(super) fn text_in<'a>(element: roxmltree::Node<'a, '_>, name: &str) -> Option<&'a str> {
    let mut children = element.children();
    children.find(|child| child.has_tag_name(name))?.text()
}
