//! [`Objects`] in an S3 bucket.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action};
use ureq::http::Response;

use super::http::{self, TIMEOUT};
use super::pacing::Pacing;
use super::place::Setup;
use super::renewal::{Issued, PAUSE, Renewal};
use super::reply::{Reply, text_in, why_unreachable};
use super::source::Source;
use super::variables::Variables;
use crate::error::Result;
use crate::random::random_bytes;
use crate::replica::objects::{Condition, OUTAGE, Object, Objects};
use crate::replica::traffic::{Request, Traffic};

const ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const SLOWEST_BYTES_PER_SECOND: usize = 100 << 10;
const SIGNATURE_LIFETIME: Duration = Duration::from_secs(900);
/// The largest record, and room for what is stored with it.
const LARGEST_OBJECT: u64 = (1 << 30) + (64 << 20);
const KEYS_PER_PAGE: usize = 1000;

/// A key, and the id of one of its versions.
type Version = (String, String);
type Sent = Result<Response<ureq::Body>, ureq::Error>;

#[derive(Clone)]
pub(in crate::replica) struct S3 {
    agent: ureq::Agent,
    bucket: rusty_s3::Bucket,
    /// Empty, or it ends with a slash.
    prefix: String,
    pub(in crate::replica) renewal: Arc<Renewal>,
    pub(in crate::replica) traffic: Arc<Traffic>,
    pacing: Arc<Pacing>,
    /// Some object has come with the id of a version.
    has_versions: Arc<AtomicBool>,
}

/// A reply that will not change if the request is made again.
struct Settled {
    reply: Reply,
    issued: Arc<Issued>,
}

impl Settled {
    fn error(&self) -> io::Error {
        self.reply.error(&self.issued.origin)
    }
}

impl S3 {
    /// It makes no request.
    pub(in crate::replica) fn new(url: &str, variables: Variables) -> Result<Self> {
        let setup = Setup::read(&variables)?;
        let (bucket, prefix) = setup.bucket(url)?;
        let address = http::parse_url(bucket.base_url().as_str(), "the endpoint")?;
        Ok(Self {
            agent: http::agent(&address, &variables, setup.bundle().as_deref())?,
            pacing: Arc::new(Pacing::for_host(address.host().unwrap_or_default())),
            bucket,
            prefix,
            renewal: Renewal::new(Source::Found(variables.clone())),
            traffic: Arc::default(),
            has_versions: Arc::default(),
        })
    }

    pub(in crate::replica) fn is_reached_by(&self, url: &str, variables: &Variables) -> bool {
        let other = Setup::read(variables).and_then(|setup| setup.bucket(url));
        other.is_ok_and(|(other, _)| other.base_url() == self.bucket.base_url())
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Tries again whatever S3 says may be tried again, after a random and growing pause, and what
    /// it refused if there are other credentials by then.
    fn call(
        &self,
        request: Request,
        key: &str,
        send: impl Fn(&Credentials) -> Sent,
    ) -> io::Result<Settled> {
        let current = || {
            let issued = self.renewal.current(SystemTime::now());
            issued.map_err(|error| io::Error::new(OUTAGE, error.to_string()))
        };
        let (mut attempt, mut issued) = (1, current()?);
        loop {
            let failure = match self.attempt(request, key, || send(&issued.credentials.key)) {
                Ok(reply) if reply.may_pass() => reply.error(&issued.origin),
                Ok(reply) if reply.refuses_credentials() && attempt < ATTEMPTS => {
                    self.renewal.note_refused(&issued);
                    let refused = std::mem::replace(&mut issued, current()?);
                    if Arc::ptr_eq(&refused, &issued) && self.renewal.has_other_sources() {
                        std::thread::sleep(PAUSE);
                        issued = current()?;
                    }
                    if refused.credentials.key == issued.credentials.key {
                        return Ok(Settled {
                            reply,
                            issued: refused,
                        });
                    }
                    attempt += 1;
                    continue;
                }
                Ok(reply) => return Ok(Settled { reply, issued }),
                Err(error) => {
                    let cause = why_unreachable(error);
                    io::Error::new(OUTAGE, format!("the store is out of reach ({cause})"))
                }
            };
            if attempt == ATTEMPTS {
                return Err(failure);
            }
            let [jitter] = random_bytes().unwrap_or([128]);
            std::thread::sleep(FIRST_BACKOFF * (1 << attempt) * u32::from(jitter) / 255);
            attempt += 1;
        }
    }

    fn attempt(
        &self,
        request: Request,
        key: &str,
        send: impl Fn() -> Sent,
    ) -> Result<Reply, ureq::Error> {
        let writes = matches!(request, Request::Write | Request::Delete);
        if writes {
            std::thread::sleep(self.pacing.book(key, Instant::now()));
        }
        let reply = send().and_then(|response| Reply::read(response, LARGEST_OBJECT));
        let status = reply.as_ref().map_or(0, |reply| reply.status);
        if writes {
            if status == 429 {
                self.pacing.turn_on();
            }
            self.pacing.note_written(key, Instant::now());
        }
        let version = (reply.as_ref().ok()).and_then(|reply| reply.header("x-amz-version-id"));
        (self.has_versions).fetch_or(version.is_some_and(|id| id != "null"), SeqCst);
        let is_answer =
            matches!(status, 200 | 204 | 412) || reply.as_ref().is_ok_and(Reply::is_missing_key);
        self.traffic.count(request, is_answer);
        reply
    }

    fn remove(&self, key: &str, version: Option<&str>) -> io::Result<()> {
        let settled = self.call(Request::Delete, key, |credentials| {
            let mut action = self.bucket.delete_object(Some(credentials), key);
            if let Some(version) = version {
                action.query_mut().insert("versionId", version);
            }
            (self.agent.delete(action.sign(SIGNATURE_LIFETIME).as_str())).call()
        })?;
        match (settled.reply.status, settled.reply.code()) {
            (200 | 204, _) | (404, "NoSuchKey" | "NoSuchVersion") => Ok(()),
            _ => Err(settled.error()),
        }
    }

    /// The old versions in one page of the listing, and the version after which the next begins.
    fn old_versions(
        &self,
        prefix: &str,
        from: Option<&Version>,
    ) -> io::Result<(Vec<Version>, Option<Version>)> {
        let listing = self.call(Request::List, prefix, |credentials| {
            let mut action = self.bucket.list_objects_v2(Some(credentials));
            let query = action.query_mut();
            for name in ["list-type", "encoding-type"] {
                query.remove(name);
            }
            query.insert("versions", "");
            query.insert("prefix", prefix);
            if let Some((key, version)) = from {
                query.insert("key-marker", key.as_str());
                query.insert("version-id-marker", version.as_str());
            }
            (self.agent.get(action.sign(SIGNATURE_LIFETIME).as_str())).call()
        })?;
        let body = String::from_utf8_lossy(&listing.reply.body);
        let document = roxmltree::Document::parse(&body).ok();
        let page = document.as_ref().map(roxmltree::Document::root_element);
        let Some(page) = page.filter(|page| page.has_tag_name("ListVersionsResult")) else {
            // A bucket without versions asks for no right to them, and R2 has none to list.
            return match self.has_versions.load(SeqCst) && listing.reply.status != 501 {
                true => Err(listing.error()),
                false => Ok((Vec::new(), None)),
            };
        };
        // The marker that hides a key holds nothing, and must outlast the versions behind it.
        let old = (page.children()).filter(|entry| text_in(*entry, "IsLatest") == Some("false"));
        let version = |element, key, id| {
            Some((
                text_in(element, key)?.to_owned(),
                text_in(element, id)?.to_owned(),
            ))
        };
        let old = old.filter_map(|entry| version(entry, "Key", "VersionId"));
        let next = version(page, "NextKeyMarker", "NextVersionIdMarker");
        match next.filter(|_| text_in(page, "IsTruncated") == Some("true")) {
            Some(next) if Some(&next) == from => Err(foreign_listing()),
            next => Ok((
                old.filter(|(key, _)| key.starts_with(prefix)).collect(),
                next,
            )),
        }
    }

    /// A page is erased once the next has been read, which begins at one of its versions.
    fn erase(&self, prefix: &str) -> io::Result<()> {
        let mut page = Some(self.old_versions(prefix, None)?);
        while let Some((old, next)) = page {
            page = (next.map(|next| self.old_versions(prefix, Some(&next)))).transpose()?;
            old.iter()
                .try_for_each(|(key, id)| self.remove(key, Some(id)))?;
        }
        Ok(())
    }
}

impl Objects for S3 {
    fn get(&self, key: &str) -> io::Result<Option<Object>> {
        let key = self.key(key);
        let settled = self.call(Request::Read, &key, |credentials| {
            let action = self.bucket.get_object(Some(credentials), &key);
            (self.agent.get(action.sign(SIGNATURE_LIFETIME).as_str())).call()
        })?;
        match settled.reply.status {
            200 => Ok(Some(Object {
                tag: settled.reply.tag()?,
                bytes: settled.reply.body,
            })),
            _ if settled.reply.is_missing_key() => Ok(None),
            _ => Err(settled.error()),
        }
    }

    fn put(&self, key: &str, bytes: &[u8], condition: Condition<'_>) -> io::Result<Option<String>> {
        let key = self.key(key);
        let header = match condition {
            Condition::None => None,
            Condition::Absent => Some(("if-none-match", "*")),
            Condition::Tag(tag) => Some(("if-match", tag)),
        };
        // The reply may also wait for what the system has yet to send.
        let timeout =
            Some(TIMEOUT + Duration::from_secs((bytes.len() / SLOWEST_BYTES_PER_SECOND) as u64));
        let settled = self.call(Request::Write, &key, |credentials| {
            let mut action = self.bucket.put_object(Some(credentials), &key);
            if let Some((name, value)) = header {
                action.headers_mut().insert(name, value);
            }
            let request = self.agent.put(action.sign(SIGNATURE_LIFETIME).as_str());
            let request =
                (header.into_iter()).fold(request, |own, (name, value)| own.header(name, value));
            let config = request.config().timeout_send_body(timeout);
            let config = config
                .timeout_recv_response(timeout)
                .timeout_per_read(timeout);
            config.build().send(bytes)
        })?;
        match settled.reply.status {
            200 => settled.reply.tag().map(Some),
            412 => Ok(None),
            _ if matches!(condition, Condition::Tag(_)) && settled.reply.is_missing_key() => {
                Ok(None)
            }
            _ => Err(settled.error()),
        }
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        self.remove(&self.key(key), None)
    }

    /// A page may be short, or empty, and yet not the last.
    fn list(&self, prefix: &str, after: Option<&str>, most: usize) -> io::Result<Vec<String>> {
        let (mut keys, mut token) = (Vec::new(), None::<String>);
        while keys.len() < most {
            let settled = self.call(Request::List, prefix, |credentials| {
                let mut action = self.bucket.list_objects_v2(Some(credentials));
                action.with_prefix(self.key(prefix));
                action.with_max_keys((most - keys.len()).min(KEYS_PER_PAGE));
                match (&token, after) {
                    (Some(token), _) => action.with_continuation_token(token.clone()),
                    (None, Some(after)) => action.with_start_after(self.key(after)),
                    (None, None) => {}
                }
                (self.agent.get(action.sign(SIGNATURE_LIFETIME).as_str())).call()
            })?;
            if settled.reply.status != 200 {
                return Err(settled.error());
            }
            let page = ListObjectsV2::parse_response(&String::from_utf8_lossy(&settled.reply.body))
                .ok()
                .filter(|page| token.is_none() || page.next_continuation_token != token)
                .ok_or_else(foreign_listing)?;
            let own = page.contents.iter();
            keys.extend(
                own.filter_map(|object| Some(object.key.strip_prefix(&self.prefix)?.into())),
            );
            token = page.next_continuation_token;
            if token.is_none() {
                break;
            }
        }
        keys.truncate(most);
        Ok(keys)
    }

    fn erase_old_versions(&self, prefix: &str) -> io::Result<()> {
        let explained = |error: io::Error| match error.kind() {
            OUTAGE => error,
            kind => io::Error::new(
                kind,
                format!(
                    "the bucket keeps old versions, and they cannot be erased without s3:ListBucketVersions and s3:DeleteObjectVersion, or under an object lock: {error}"
                ),
            ),
        };
        self.erase(&self.key(prefix)).map_err(explained)
    }

    fn is_paced(&self) -> bool {
        self.pacing.is_on()
    }
}

fn foreign_listing() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its listing is not S3's")
}
