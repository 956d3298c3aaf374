//! A bucket with the behaviours in which providers differ.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::server::{Answer, Request, serve};

const VERSIONS_PER_PAGE: usize = 3;

#[derive(Default)]
pub(super) struct Model {
    pub(super) keeps_versions: bool,
    /// As R2 does: one write a second to a key, and no listing of versions.
    pub(super) limits_writes: bool,
    pub(super) refuses: Option<fn(&Request) -> Option<Answer>>,
    /// Each key's versions by their numbers. `None` marks a deletion.
    pub(super) objects: BTreeMap<String, BTreeMap<u64, Option<Vec<u8>>>>,
    pub(super) too_soon: usize,
    pub(super) written: HashMap<String, Instant>,
    pub(super) count: u64,
}

impl Model {
    pub(super) fn start(self) -> (String, Arc<Mutex<Self>>) {
        let model = Arc::new(Mutex::new(self));
        let own = Arc::clone(&model);
        (serve(move |request| own.lock().answer(request)).0, model)
    }

    pub(super) fn keys(&self, prefix: &str) -> Vec<&str> {
        let keys = self.objects.keys().map(String::as_str);
        keys.filter(|key| key.starts_with(prefix) && self.latest(key).is_some())
            .collect()
    }

    fn latest(&self, key: &str) -> Option<(String, &[u8])> {
        let (version, bytes) = self.objects.get(key)?.last_key_value()?;
        Some((version.to_string(), bytes.as_deref()?))
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if let Some(refusal) = self.refuses.and_then(|refuses| refuses(request)) {
            return refusal;
        }
        let key = request.path().strip_prefix("/bucket/").unwrap();
        if request.method != "GET" {
            return self.write(key, request);
        }
        match (request.query("prefix"), self.latest(key)) {
            (Some(prefix), _) if request.query("versions").is_some() => {
                self.versions(&prefix, request)
            }
            (Some(prefix), _) => {
                self.listing(&prefix, &request.query("start-after").unwrap_or_default())
            }
            (None, Some((tag, bytes))) => self.tagged(Answer::ok(bytes), &tag),
            (None, None) => Answer::error(404, "NoSuchKey"),
        }
    }

    fn tagged(&self, answer: Answer, tag: &str) -> Answer {
        let version = if self.keeps_versions { tag } else { "null" };
        answer.with("etag", tag).with("x-amz-version-id", version)
    }

    fn write(&mut self, key: &str, request: &Request) -> Answer {
        let is_recent = |at: &Instant| at.elapsed() < Duration::from_secs(1);
        if self.limits_writes && self.written.get(key).is_some_and(is_recent) {
            self.too_soon += 1;
            return Answer::error(429, "TooManyRequests");
        }
        self.written.insert(key.to_owned(), Instant::now());
        let tag = self.latest(key).map(|(tag, _)| tag);
        if (request.header("if-none-match").is_some() && tag.is_some())
            || (request.header("if-match")).is_some_and(|wanted| Some(wanted) != tag.as_deref())
        {
            return Answer::error(412, "PreconditionFailed");
        }
        let versions = self.objects.entry(key.to_owned()).or_default();
        if let Some(version) = request.query("versionId") {
            versions.remove(&version.parse().unwrap());
            return Answer::ok("");
        }
        versions.retain(|_, _| self.keeps_versions);
        self.count += 1;
        versions.insert(
            self.count,
            (request.method == "PUT").then(|| request.body.clone()),
        );
        self.tagged(Answer::ok(""), &self.count.to_string())
    }

    fn listing(&self, prefix: &str, after: &str) -> Answer {
        let rest = "<ETag>t</ETag><Size>0</Size><LastModified>2026-01-01T00:00:00Z</LastModified>";
        let keys = self.keys(prefix).into_iter().filter(|key| *key > after);
        let entries: String = keys
            .flat_map(|key| ["<Contents><Key>", key, "</Key>", rest, "</Contents>"])
            .collect();
        Answer::ok(format!(
            r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{entries}</ListBucketResult>"#
        ))
    }

    /// The version at which a page begins must still exist.
    fn versions(&self, prefix: &str, request: &Request) -> Answer {
        if self.limits_writes {
            return Answer::error(501, "NotImplemented");
        }
        let own = self
            .objects
            .iter()
            .filter(|(key, _)| key.starts_with(prefix));
        let mut all = own.flat_map(|(key, versions)| {
            (versions.iter().rev().enumerate()).map(move |(age, (id, bytes))| (key, id, age, bytes))
        });
        if let Some(marker) = request.query("version-id-marker") {
            all.find(|(_, id, ..)| id.to_string() == marker).unwrap();
        }
        let (mut page, mut next) = (String::new(), String::new());
        for (key, id, age, bytes) in all.by_ref().take(VERSIONS_PER_PAGE) {
            let (kind, is_latest) = (
                bytes.as_ref().map_or("DeleteMarker", |_| "Version"),
                age == 0,
            );
            page += &format!(
                "<{kind}><Key>{key}</Key><VersionId>{id}</VersionId><IsLatest>{is_latest}</IsLatest></{kind}>"
            );
            next = format!(
                "<NextKeyMarker>{key}</NextKeyMarker><NextVersionIdMarker>{id}</NextVersionIdMarker>"
            );
        }
        let is_cut = all.next().is_some();
        Answer::ok(format!(
            "<ListVersionsResult><IsTruncated>{is_cut}</IsTruncated>{next}{page}</ListVersionsResult>"
        ))
    }
}
