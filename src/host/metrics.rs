//! A host's histograms, and all of its figures in Prometheus's text format.

use std::fmt;

use super::sessions::Host;
use super::stats::Stats;
use crate::catalog::BucketMetrics;
use crate::error::Result;
use crate::histogram::Histogram;
use crate::id::Owner;
use crate::session::OwnerMetrics;

const MICROS: f64 = 1e6;

/// What [`Host::metrics`] returns. It is displayed in Prometheus's text format.
///
/// An append counts nothing. Its records and bytes are counted by the sync that follows it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// The counters.
    pub stats: Stats,
    /// The records in each sync. The sum is all that were appended.
    pub appended_records: Histogram,
    /// The bytes in each sync, with the records' headers.
    pub appended_bytes: Histogram,
    /// How long each sync took, in microseconds.
    pub sync_micros: Histogram,
    /// From the append of a live record until a subscriber took it, in microseconds. One record in
    /// 16 is measured, by its timestamp, which is in whole milliseconds.
    pub delivery_lag_micros: Histogram,
    /// From a prompt until its answer, waiting included, in microseconds.
    pub turn_micros: Histogram,
    /// One entry for each of the first [`metered_owners`](crate::Limits::metered_owners) whose
    /// sessions this host has used, by name, and then one for all the rest.
    pub owners: Vec<OwnerMetrics>,
    /// For a host with a bucket.
    pub bucket: Option<BucketMetrics>,
}

impl Host {
    /// A snapshot of the host's counters and histograms.
    ///
    /// ```
    /// let host = rejoin::Host::builder().in_memory()?;
    /// host.create("/")?;
    /// assert!(host.metrics().to_string().contains("\nrejoin_appended_records_sum 1\n"));
    /// # Ok::<(), rejoin::Error>(())
    /// ```
    pub fn metrics(&self) -> Metrics {
        let (syncs, meters) = (&self.inner.local.options.syncs, &self.inner.env.meters);
        Metrics {
            stats: self.stats(),
            appended_records: syncs.records.read(),
            appended_bytes: syncs.bytes.read(),
            sync_micros: syncs.micros.read(),
            delivery_lag_micros: meters.delivery_lag.read(),
            turn_micros: meters.turn_time.read(),
            owners: self.inner.env.accounts.metrics(),
            bucket: self.inner.catalog.bucket_metrics(),
        }
    }

    /// Fails, with the cause, while a load balancer should send its clients elsewhere: when the latest
    /// heartbeat has not reached a shared bucket, or is overdue. A backup that is behind does not count.
    /// Only a read-only host makes a request for it.
    pub fn check_ready(&self) -> Result<()> {
        self.inner.catalog.check_ready()
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = &self.stats;
        for (name, kind, help, value) in [
            ("sessions", "gauge", "Sessions in memory.", stats.sessions),
            (
                "open_turns",
                "gauge",
                "Turns that are running or waiting.",
                stats.open_turns,
            ),
            (
                "turn_threads",
                "gauge",
                "Turn threads, abandoned ones included.",
                stats.turn_threads,
            ),
            (
                "abandoned_threads",
                "gauge",
                "Threads that were given up on.",
                stats.abandoned_threads,
            ),
            (
                "subscribers",
                "gauge",
                "Attached subscribers.",
                stats.subscribers,
            ),
            (
                "max_lag_records",
                "gauge",
                "How far the slowest subscriber is behind.",
                stats.max_lag,
            ),
            (
                "denials_total",
                "counter",
                "Denials of admission.",
                stats.denials,
            ),
        ] {
            describe(f, name, kind, help)?;
            writeln!(f, "rejoin_{name} {value}")?;
        }
        describe(f, "turns_total", "counter", "Turns that have ended.")?;
        for (outcome, count) in [
            ("completed", stats.turns_completed),
            ("cancelled", stats.turns_cancelled),
            ("failed", stats.turns_failed),
            ("agent_down", stats.turns_agent_down),
            ("orphaned", stats.turns_orphaned),
        ] {
            writeln!(f, "rejoin_turns_total{{outcome=\"{outcome}\"}} {count}")?;
        }
        for (name, help, histogram, per_unit) in [
            (
                "appended_records",
                "Records in each sync.",
                &self.appended_records,
                1.0,
            ),
            (
                "appended_bytes",
                "Bytes in each sync.",
                &self.appended_bytes,
                1.0,
            ),
            (
                "sync_seconds",
                "The time of each sync.",
                &self.sync_micros,
                MICROS,
            ),
            (
                "delivery_lag_seconds",
                "From an append to a subscriber.",
                &self.delivery_lag_micros,
                MICROS,
            ),
            (
                "turn_seconds",
                "From a prompt to its answer.",
                &self.turn_micros,
                MICROS,
            ),
        ] {
            describe(f, name, "histogram", help)?;
            for (bound, count) in histogram.buckets() {
                writeln!(
                    f,
                    "rejoin_{name}_bucket{{le=\"{}\"}} {count}",
                    bound as f64 / per_unit
                )?;
            }
            writeln!(
                f,
                "rejoin_{name}_bucket{{le=\"+Inf\"}} {}",
                histogram.count()
            )?;
            writeln!(f, "rejoin_{name}_sum {}", histogram.sum() as f64 / per_unit)?;
            writeln!(f, "rejoin_{name}_count {}", histogram.count())?;
        }
        self.bucket
            .iter()
            .try_for_each(|own| write_bucket(f, own))?;
        write_owners(f, &self.owners)
    }
}

fn write_bucket(f: &mut fmt::Formatter<'_>, bucket: &BucketMetrics) -> fmt::Result {
    describe(f, "bucket_requests_total", "counter", "Attempts.")?;
    for (kind, count) in [
        ("read", bucket.reads),
        ("write", bucket.writes),
        ("delete", bucket.deletes),
        ("list", bucket.lists),
    ] {
        writeln!(f, "rejoin_bucket_requests_total{{kind=\"{kind}\"}} {count}")?;
    }
    let mut write = |name: &str, help: &str, value: f64| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        describe(f, name, kind, help)?;
        writeln!(f, "rejoin_{name} {value}")
    };
    let (unshipped, lag) = (bucket.unshipped_records, bucket.shipping_lag.as_secs_f64());
    write("bucket_errors_total", "Failures.", bucket.errors as f64)?;
    write(
        "takeovers_total",
        "From dead hosts.",
        bucket.takeovers as f64,
    )?;
    write("unshipped_records", "Not in the bucket.", unshipped as f64)?;
    write("shipping_lag_seconds", "The oldest one's wait.", lag)?;
    (bucket.heartbeat_age.iter()).try_for_each(|age| {
        write(
            "heartbeat_age_seconds",
            "Since the last.",
            age.as_secs_f64(),
        )
    })
}

fn write_owners(f: &mut fmt::Formatter<'_>, owners: &[OwnerMetrics]) -> fmt::Result {
    let mut write = |name: &str, kind, help, value: fn(&OwnerMetrics) -> f64| {
        if !owners.is_empty() {
            describe(f, name, kind, help)?;
        }
        owners.iter().try_for_each(|entry| {
            let owner = entry.owner.as_ref().map_or("", Owner::as_str);
            let owner = owner.replace('\\', "\\\\").replace('"', "\\\"");
            writeln!(f, "rejoin_{name}{{owner=\"{owner}\"}} {}", value(entry))
        })
    };
    write("owner_sessions", "gauge", "Stored sessions.", |own| {
        own.usage.sessions as f64
    })?;
    write("owner_bytes", "gauge", "Their records.", |own| {
        own.usage.bytes as f64
    })?;
    write("owner_open_turns", "gauge", "Turns held.", |own| {
        own.usage.open_turns as f64
    })?;
    write("owner_turns_total", "counter", "Turns ended.", |own| {
        own.turns as f64
    })?;
    write(
        "owner_turn_seconds_total",
        "counter",
        "Their time.",
        |own| own.turn_micros as f64 / MICROS,
    )?;
    write("owner_refusals_total", "counter", "Over a limit.", |own| {
        own.refusals as f64
    })
}

fn describe(f: &mut fmt::Formatter<'_>, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(
        f,
        "# HELP rejoin_{name} {help}\n# TYPE rejoin_{name} {kind}"
    )
}
